# `cpack` makes an archive of everything and a .deb for each component. `cpack --config
# CPackRuntimeConfig.cmake` makes the runtime's own archive. tools/package runs both.
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "llmc's maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Graph compiler and runtime for transformer language models")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(edition ${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_FILE_NAME llmc-${edition})

# The versions are those of Debian 12, where the packages are built.
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME llmc-runtime)
set(CPACK_DEBIAN_RUNTIME_DESCRIPTION "llmc-run and the C library, which run compiled models.")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_DEPENDS "libc6 (>= 2.36), libgcc-s1, libstdc++6 (>= 12), zlib1g")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_RECOMMENDS openmpi-bin)
set(CPACK_DEBIAN_COMPILER_PACKAGE_NAME llmc)
set(CPACK_DEBIAN_COMPILER_DESCRIPTION "The compiler, and the manual.")
set(CPACK_DEBIAN_COMPILER_PACKAGE_DEPENDS
    "llmc-runtime (= ${PROJECT_VERSION}), ca-certificates, libcurl4 (>= 7.85), libzstd1")
include(CPack)

file(CONFIGURE OUTPUT CPackRuntimeConfig.cmake @ONLY CONTENT [[
include("@PROJECT_BINARY_DIR@/CPackConfig.cmake")
set(CPACK_GENERATOR TGZ)
set(CPACK_INSTALL_CMAKE_PROJECTS "@PROJECT_BINARY_DIR@;llmc;runtime;/")
set(CPACK_PACKAGE_FILE_NAME llmc-runtime-@edition@)
]])
