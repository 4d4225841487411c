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

# Choices that `llmc tune` measured hold only for the sources that they were measured with.
file(GLOB cpu_sources CONFIGURE_DEPENDS ../cpu/*.cpp ../cpu/*.h Cpu*)
file(GLOB cuda_sources CONFIGURE_DEPENDS ../cuda/*.cuh Cuda*)
set(fingerprints ${CMAKE_CURRENT_BINARY_DIR}/KernelFingerprints.inc)
add_custom_command(
  OUTPUT ${fingerprints}
  COMMAND ${CMAKE_COMMAND} "-DCpu=${cpu_sources}" "-DCuda=${cuda_sources}" -DOUTPUT=${fingerprints}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/HashSources.cmake
  DEPENDS ${cpu_sources} ${cuda_sources} HashSources.cmake
  VERBATIM)

llmc_library(llmc_kernel_plan llmc_cuda_toolkit fmt::fmt ${CMAKE_DL_LIBS})
target_sources(llmc_kernel_plan PRIVATE ${embedded} ${fingerprints})
