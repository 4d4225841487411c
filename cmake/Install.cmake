# What `cmake --install` lays out: the components `runtime` and `compiler`. Every path in the tree
# is relative, so it can be moved.
include(CMakePackageConfigHelpers)

set(private_libraries lib/llmc)
set(documents share/doc/llmc)

# llmc_product(RPATH TARGET...): marks targets that are installed.
function(llmc_product rpath)
  # Else CMake pads the build's search path with empty entries, which mean the working folder.
  set_target_properties(${ARGN} PROPERTIES INSTALL_RPATH ${rpath} BUILD_WITH_INSTALL_RPATH ON)
  add_dependencies(llmc_products ${ARGN})
endfunction()

add_custom_target(llmc_products COMMENT "All that is installed")

llmc_product($ORIGIN/../${private_libraries} llmc-run)
llmc_product($ORIGIN/llmc llmc_runtime)
llmc_product($ORIGIN llmc_cpu_kernels)
install(TARGETS llmc-run llmc_cpu_kernels RUNTIME_DEPENDENCY_SET bundled
        RUNTIME DESTINATION bin COMPONENT runtime
        LIBRARY DESTINATION ${private_libraries} COMPONENT runtime NAMELINK_SKIP)
install(TARGETS llmc_runtime EXPORT llmc DESTINATION lib COMPONENT runtime
        INCLUDES DESTINATION include)
install(FILES runtime/api/llmc.h DESTINATION include COMPONENT runtime)

# Whatever else the runtime is linked to travels with it, but zlib. The compiler adds only zstd.
install(RUNTIME_DEPENDENCY_SET bundled DESTINATION ${private_libraries} COMPONENT runtime
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|gcc_s|m|pthread|rt|stdc\\+\\+|z)\\.so")

install(EXPORT llmc NAMESPACE llmc:: FILE llmcConfig.cmake DESTINATION lib/cmake/llmc
        COMPONENT runtime)
write_basic_package_version_file(llmcConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(${CMAKE_CURRENT_LIST_DIR}/llmc.pc.in llmc.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/llmcConfigVersion.cmake DESTINATION lib/cmake/llmc
        COMPONENT runtime)
install(FILES ${PROJECT_BINARY_DIR}/llmc.pc DESTINATION lib/pkgconfig COMPONENT runtime)

# llmc_install_licences(COMPONENT PACKAGE...): the terms of the Debian packages whose code it holds.
function(llmc_install_licences component)
  foreach(package IN LISTS ARGN)
    file(REAL_PATH /usr/share/doc/${package}/copyright terms)
    install(FILES ${terms} DESTINATION ${documents}/licences RENAME ${package}
            COMPONENT ${component} OPTIONAL)
  endforeach()
endfunction()
llmc_install_licences(runtime libbsd0 libcli11-dev libcsv-dev libedit-dev libflatbuffers-dev
                      libfmt-dev libhwy-dev libmd0 libonig-dev libtinfo6 libutf8proc-dev
                      libxxhash-dev nlohmann-json3-dev)
install(FILES /usr/share/common-licenses/LGPL-2.1 DESTINATION ${documents}/licences
        COMPONENT runtime OPTIONAL)
# The terms of the JSON parser inside XGrammar are the first comment of its header.
file(READ ${LLMC_XGRAMMAR}/3rdparty/picojson/picojson.h terms LIMIT 4096)
string(REGEX REPLACE "\\*/.*" "*/\n" terms "${terms}")
file(WRITE ${PROJECT_BINARY_DIR}/picojson "${terms}")
install(FILES ${LLMC_XGRAMMAR}/LICENSE ${LLMC_XGRAMMAR}/NOTICE ${PROJECT_BINARY_DIR}/picojson
        DESTINATION ${documents}/licences/xgrammar COMPONENT runtime)

if(LLMC_COMPILER)
  llmc_product($ORIGIN/../${private_libraries} llmc llmc-opt)
  install(TARGETS llmc llmc-opt DESTINATION bin COMPONENT compiler)
  install(FILES README.md CHANGELOG.md DESTINATION ${documents} COMPONENT compiler)
  install(DIRECTORY docs examples DESTINATION ${documents} COMPONENT compiler)
  install(DIRECTORY models/examples DESTINATION ${documents}/models COMPONENT compiler)
  # The manual links to these.
  install(FILES runtime/api/llmc.h DESTINATION ${documents}/runtime/api COMPONENT compiler)
  install(FILES runtime/artifact/artifact.fbs DESTINATION ${documents}/runtime/artifact
          COMPONENT compiler)
  llmc_install_licences(compiler libssl-dev llvm-22-dev)
endif()
