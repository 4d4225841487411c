# Each test_*.py here or below is a ctest test that drives the built tools from outside.
include(${PROJECT_SOURCE_DIR}/cmake/Standin.cmake)
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

file(GLOB_RECURSE scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE "test_([^/]*)\\.py$" "\\1" name e2e/${script})
  # The server's clients are in the environment that tools/setup makes.
  set(python ${PROJECT_SOURCE_DIR}/.deps/venv/bin/python)
  if(NOT name MATCHES "serving/")
    set(python Python3::Interpreter)
  endif()
  add_test(NAME ${name} COMMAND ${python} -B -m unittest -v ${script}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(
    ${name} PROPERTIES LABELS e2e TIMEOUT 1800 SKIP_REGULAR_EXPRESSION "\nOK \\(skipped="
                       ENVIRONMENT "LLMC_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
  if(name MATCHES "cuda")
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT LLMC_TEST_CUDA=$<BOOL:${LLMC_CUDA}>)
    llmc_use_cuda_standin(${name})
  endif()
endforeach()

# Some examples cannot run anywhere in CI, and the rest still count.
set_property(TEST e2e/manual PROPERTY SKIP_REGULAR_EXPRESSION)
