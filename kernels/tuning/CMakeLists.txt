# Choices that `llmc tune` measured hold only for the sources that they were measured with.
file(GLOB cuda_sources CONFIGURE_DEPENDS ../cuda/*.cuh ../cuda/plan/Cuda*)
set(fingerprints ${CMAKE_CURRENT_BINARY_DIR}/KernelFingerprints.inc)
add_custom_command(
  OUTPUT ${fingerprints}
  COMMAND ${CMAKE_COMMAND} "-DSOURCES=${cuda_sources}" -DOUTPUT=${fingerprints}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/HashSources.cmake
  DEPENDS ${cuda_sources} HashSources.cmake
  VERBATIM)

llmc_library(llmc_kernel_tuning llmc_cuda_plan)
target_sources(llmc_kernel_tuning PRIVATE ${fingerprints})
