include(${PROJECT_SOURCE_DIR}/cmake/Ranks.cmake)

llmc_test(llmc_collectives_test llmc_kernel_tuning llmc_cpu_device llmc_cuda_device llmc_test_support)
set_property(TEST llmc_collectives_test PROPERTY ENVIRONMENT "GTEST_FILTER=-*SixRanks*:Doomed.*")
llmc_test_on_ranks(llmc_collectives_test_ranks 6 llmc_collectives_test "*SixRanks*:-*/Cuda")
llmc_test_on_ranks(llmc_collectives_test_cuda 6 llmc_collectives_test "*SixRanks*/Cuda")
set_property(TEST llmc_collectives_test_cuda PROPERTY ENVIRONMENT LLMC_SHARE_GPUS=1)
llmc_use_cuda_standin(llmc_collectives_test_cuda)
llmc_use_cuda_standin(llmc_collectives_test)

function(llmc_doomed_job name filter error)
  llmc_test_on_ranks(${name} 6 llmc_collectives_test Doomed.${filter})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT LLMC_RANK_TIMEOUT=3
                                          PASS_REGULAR_EXPRESSION "error: [^\n]*${error}")
endfunction()
llmc_doomed_job(llmc_stalled_step_test Step* "a step has stalled")
llmc_doomed_job(llmc_stranded_rank_test Exchange* "rank 4 has finished while rank 5 still waits")
