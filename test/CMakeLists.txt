if(NOT LLMC_COMPILER)
  return()
endif()

find_program(LLMC_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
add_test(NAME lit COMMAND ${LLMC_LIT} -sv --no-progress-bar --show-unsupported
                          --param bin=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
                          --param llvm=${LLVM_TOOLS_BINARY_DIR} --param cuda=${LLMC_CUDA}
                          ${CMAKE_CURRENT_SOURCE_DIR})

add_subdirectory(compiler/Analysis)
add_subdirectory(compiler/Autodiff)
add_subdirectory(compiler/Growth)
add_subdirectory(compiler/Memory)
add_subdirectory(compiler/Placement)
add_subdirectory(e2e)
