# A stand-in for the CUDA driver, cuBLASLt and NCCL, for tests alone. See docs/testing-cuda.md.
if(NOT LLMC_CUDA)
  return()
endif()

# A warp's lanes run as loops for the host's compiler to vectorise, in every kind of build.
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"x86-64-v3\"); }"
                      LLMC_HOST_HAS_AVX2)
add_compile_options(-O2 -ffp-contract=off -fno-math-errno -fno-semantic-interposition
                    $<$<BOOL:${LLMC_HOST_HAS_AVX2}>:-march=x86-64-v3>)

file(GLOB driver_sources CONFIGURE_DEPENDS ptx/*.cpp machine/*.cpp instructions/*.cpp driver/*.cpp)
add_library(llmc_standin_driver SHARED ${driver_sources})
target_link_libraries(llmc_standin_driver PUBLIC llmc_cuda_headers fmt::fmt)
target_precompile_headers(llmc_standin_driver PRIVATE <algorithm> <cmath> <cuda.h> <fmt/core.h>
                          <functional> <map> <memory> <random> <ranges> <unordered_map>)
set_target_properties(llmc_standin_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

file(GLOB cublas_sources CONFIGURE_DEPENDS cublas/*.cpp)
add_library(llmc_standin_cublas SHARED ${cublas_sources})
target_link_libraries(llmc_standin_cublas PRIVATE llmc_standin_driver)
set_target_properties(llmc_standin_cublas PROPERTIES OUTPUT_NAME cublasLt SOVERSION 13)

# CUDA 12's, which works under a driver that the other refuses.
add_library(llmc_standin_cublas12 SHARED ${cublas_sources})
target_link_libraries(llmc_standin_cublas12 PRIVATE llmc_standin_driver)
target_compile_definitions(llmc_standin_cublas12 PRIVATE LLMC_STANDIN_CUBLAS_MAJOR=12)
target_compile_definitions(llmc_standin_cublas PRIVATE LLMC_STANDIN_CUBLAS_MAJOR=13)
set_target_properties(llmc_standin_cublas12 PROPERTIES OUTPUT_NAME cublasLt PREFIX lib
                                                       SUFFIX .so.12)

file(GLOB nccl_sources CONFIGURE_DEPENDS nccl/*.cpp)
add_library(llmc_standin_nccl SHARED ${nccl_sources})
target_link_libraries(llmc_standin_nccl PRIVATE llmc_standin_driver llmc_collectives)
if(LLMC_SANITIZE MATCHES "undefined" AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # The runtime declares NCCL's C structs under its own names, which this check takes for a mismatch.
  target_compile_options(llmc_standin_nccl PRIVATE -fno-sanitize=function)
endif()
set_target_properties(llmc_standin_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2)

add_custom_target(llmc_cuda_standin DEPENDS llmc_standin_nccl llmc_standin_driver llmc_standin_cublas
                                            llmc_standin_cublas12)
