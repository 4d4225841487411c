# The CUDA kernels travel inside the compiler as text, for NVRTC to specialise.
file(GLOB kernel_headers CONFIGURE_DEPENDS ../cuda/*.cuh ../abi/Random.h ../abi/Step.h
     ../abi/Training.h)
list(TRANSFORM kernel_headers REPLACE "/plan/\\.\\./" "/")
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/KernelHeaders.inc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DHEADERS=${kernel_headers}"
          -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/EmbedHeaders.cmake
  DEPENDS ${kernel_headers} EmbedHeaders.cmake
  VERBATIM)

llmc_library(llmc_kernel_plan llmc_cuda_toolkit fmt::fmt ${CMAKE_DL_LIBS})
target_sources(llmc_kernel_plan PRIVATE ${embedded})
