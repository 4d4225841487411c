include(${PROJECT_SOURCE_DIR}/cmake/Ranks.cmake)

llmc_test(llmc_generate_test llmc_generate llmc_kernel_plan llmc_test_support)
set_property(TEST llmc_generate_test PROPERTY ENVIRONMENT "GTEST_FILTER=-Replicas.*")
llmc_test_on_ranks(llmc_generate_test_ranks 6 llmc_generate_test "Replicas.*")
