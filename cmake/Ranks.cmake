# llmc_test_on_ranks(NAME COUNT PROGRAM FILTER): a ctest test that runs some of a GoogleTest program
# on each of COUNT ranks. The program's own ctest test should leave those out.
find_program(LLMC_MPIRUN NAMES mpirun.openmpi mpirun)

function(llmc_test_on_ranks name count program filter)
  if(NOT LLMC_MPIRUN)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: there is no mpirun")
  else()
    add_test(NAME ${name}
             COMMAND ${LLMC_MPIRUN} --allow-run-as-root --oversubscribe --bind-to none -np ${count}
                     --mca mpi_yield_when_idle 1 --mca pml ob1 --mca btl self,vader
                     --mca btl_vader_single_copy_mechanism none --mca plm_rsh_agent false
                     $<TARGET_FILE:${program}> --gtest_brief=1 --gtest_filter=${filter})
  endif()
  set_tests_properties(${name} PROPERTIES TIMEOUT 600
                                          SKIP_REGULAR_EXPRESSION "there is no (mpirun|GPU)")
  set(known ${PROJECT_SOURCE_DIR}/test/runtime/open-mpi)
  if(LLMC_SANITIZE MATCHES "thread")
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT_MODIFICATION
                 "TSAN_OPTIONS=set:suppressions='${known}.tsan'")
  elseif(LLMC_SANITIZE MATCHES "address")
    # Open MPI has no frame pointers, so only the slow unwinder can tell its leaks from ours.
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT_MODIFICATION
                 "LSAN_OPTIONS=set:fast_unwind_on_malloc=0:suppressions='${known}.lsan'")
  endif()
endfunction()
