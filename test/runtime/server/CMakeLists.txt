# test/e2e/serving drives the server. A build of the runtime alone, as those with sanitizers are,
# runs the parts that need no client package, with a compiler that it borrows.
if(LLMC_COMPILER)
  return()
endif()
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
find_program(LLMC_PROGRAM llmc HINTS ${PROJECT_SOURCE_DIR}/build/bin)
cmake_path(GET LLMC_PROGRAM PARENT_PATH programs)
foreach(name guards soak)
  add_test(NAME serving/${name} COMMAND Python3::Interpreter -B -m unittest -v serving/test_${name}.py
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/test/e2e)
  # ASan would else keep freed memory, which the soak takes for growth.
  set_tests_properties(
    serving/${name}
    PROPERTIES DISABLED $<NOT:$<BOOL:${LLMC_PROGRAM}>> ENVIRONMENT
               "LLMC_BIN=${programs};LLMC_RUN=$<TARGET_FILE:llmc-run>;ASAN_OPTIONS=quarantine_size_mb=8")
endforeach()
