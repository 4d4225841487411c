# The CUDA kernels travel inside the compiler as text, for NVRTC to specialise.
set(kernels ${PROJECT_SOURCE_DIR}/kernels)
file(GLOB kernel_headers CONFIGURE_DEPENDS ${kernels}/cuda/*.cuh ${kernels}/shared/*.h
     ${kernels}/abi/Random.h ${kernels}/abi/Step.h ${kernels}/abi/Training.h)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/KernelHeaders.inc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DHEADERS=${kernel_headers}"
          -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/EmbedHeaders.cmake
  DEPENDS ${kernel_headers} EmbedHeaders.cmake
  VERBATIM)

llmc_library(llmc_cuda_plan llmc_kernel_problems llmc_cuda_toolkit ${CMAKE_DL_LIBS})
target_sources(llmc_cuda_plan PRIVATE ${embedded})
