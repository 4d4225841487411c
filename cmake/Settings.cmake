# Language, warnings, and what keeps the build quick.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Assertions stay on: they guard our own invariants and none sits in a hot loop.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
# So that linking drops what a program does not call, and folds equal functions.
add_compile_options(-ffunction-sections -fdata-sections)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Werror)
add_compile_definitions(LLMC_VERSION="${PROJECT_VERSION}")
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_link_options(-fuse-ld=lld)
  # Lets ccache reuse precompiled headers.
  add_compile_options("SHELL:-Xclang -fno-pch-timestamp")
endif()

find_program(LLMC_CCACHE ccache)
if(LLMC_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros
                                  CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${LLMC_CCACHE})
endif()

if(LLMC_SANITIZE)
  add_compile_options(-fsanitize=${LLMC_SANITIZE} -fno-sanitize-recover=all -gline-tables-only -O1)
  # An unrolled kernel, with a check on each access, takes minutes to compile.
  add_compile_options("$<$<CXX_COMPILER_ID:Clang>:SHELL:-mllvm -pragma-unroll-threshold=0>"
                      "$<$<CXX_COMPILER_ID:Clang>:SHELL:-mllvm -pragma-unroll-full-max-iterations=0>")
  add_link_options(-fsanitize=${LLMC_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
