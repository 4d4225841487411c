llmc_test(llmc_api_test llmc_runtime llmc_test_support)

# The tests need an artifact. A build of the runtime alone borrows a compiler, or skips them.
if(LLMC_COMPILER)
  add_dependencies(llmc_api_test llmc)
  set(LLMC_PROGRAM $<TARGET_FILE:llmc>)
else()
  find_program(LLMC_PROGRAM llmc HINTS ${PROJECT_SOURCE_DIR}/build/bin)
endif()
target_compile_definitions(llmc_api_test PRIVATE LLMC_PROGRAM="${LLMC_PROGRAM}")
set_property(TEST llmc_api_test PROPERTY SKIP_REGULAR_EXPRESSION "there is no compiler")
