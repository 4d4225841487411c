# Linked without libm, like an artifact's code, whose maths functions come from the process.
add_library(llmc_kernel_test_code MODULE code/TestCode.cpp)
target_compile_options(llmc_kernel_test_code PRIVATE -fno-sanitize=all)
target_link_options(llmc_kernel_test_code PRIVATE -fno-sanitize=all -nostdlib)
target_link_libraries(llmc_kernel_test_code PRIVATE gcc)
set_target_properties(llmc_kernel_test_code PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin)

llmc_test(llmc_kernel_tests llmc_kernel_tuning llmc_checkpoint llmc_cpu_device llmc_cuda_device)
add_dependencies(llmc_kernel_tests llmc_kernel_test_code)

# One program, run as two tests so that each half has its own time and environment.
set_property(TEST llmc_kernel_tests PROPERTY ENVIRONMENT "GTEST_FILTER=-*/Cuda")
add_test(NAME llmc_kernel_tests_cuda COMMAND llmc_kernel_tests --gtest_filter=*/Cuda)
set_property(TEST llmc_kernel_tests_cuda PROPERTY SKIP_REGULAR_EXPRESSION "there is no GPU")
include(${PROJECT_SOURCE_DIR}/cmake/Standin.cmake)
llmc_use_cuda_standin(llmc_kernel_tests_cuda)
if(TARGET llmc_cuda_standin)
  add_dependencies(llmc_kernel_tests llmc_cuda_standin)
endif()
