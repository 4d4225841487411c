include(${PROJECT_SOURCE_DIR}/cmake/Ranks.cmake)

llmc_test(llmc_engine_test llmc_model llmc_kernel_tuning llmc_test_support)
set_property(TEST llmc_engine_test PROPERTY ENVIRONMENT "GTEST_FILTER=-Replicas.*")
llmc_test_on_ranks(llmc_engine_test_ranks 6 llmc_engine_test "Replicas.*")
