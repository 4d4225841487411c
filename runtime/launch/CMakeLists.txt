llmc_library(llmc_launch llmc_base)

# The programs carry this library inside them, so that each stays one file. mpirun has no sanitizer.
add_library(llmc_bind_to_loopback MODULE preload/BindToLoopback.cpp)
target_compile_options(llmc_bind_to_loopback PRIVATE -fno-sanitize=all)
target_link_options(llmc_bind_to_loopback PRIVATE -fno-sanitize=all -s LINKER:--as-needed)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/BindToLoopback.inc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DINPUT=$<TARGET_FILE:llmc_bind_to_loopback> -DOUTPUT=${embedded} -P
          ${CMAKE_CURRENT_SOURCE_DIR}/preload/EmbedBytes.cmake
  DEPENDS llmc_bind_to_loopback preload/EmbedBytes.cmake
  VERBATIM)
target_sources(llmc_launch PRIVATE ${embedded})
llmc_optimize_for_size(*.cpp)
