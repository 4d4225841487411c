include(${PROJECT_SOURCE_DIR}/cmake/Ranks.cmake)

llmc_test(llmc_collectives_test llmc_kernel_plan llmc_cpu_device llmc_cuda_device llmc_test_support)
set_property(TEST llmc_collectives_test PROPERTY ENVIRONMENT "GTEST_FILTER=-*SixRanks*")
llmc_test_on_ranks(llmc_collectives_test_ranks 6 llmc_collectives_test "*SixRanks*:-*/Cuda")
llmc_test_on_ranks(llmc_collectives_test_cuda 6 llmc_collectives_test "*SixRanks*/Cuda")
set_property(TEST llmc_collectives_test_cuda PROPERTY ENVIRONMENT LLMC_SHARE_GPUS=1)
llmc_use_cuda_standin(llmc_collectives_test_cuda)
llmc_use_cuda_standin(llmc_collectives_test)
