# Only the headers of FlatBuffers are used, and xxHash is inlined, so neither is needed at run time.
find_program(LLMC_FLATC flatc REQUIRED)
find_path(LLMC_FLATBUFFERS_INCLUDE flatbuffers/flatbuffers.h REQUIRED)
find_path(LLMC_XXHASH_INCLUDE xxhash.h REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/artifact_generated.h)
add_custom_command(
  OUTPUT ${generated}
  COMMAND ${LLMC_FLATC} --cpp --scoped-enums -o ${CMAKE_CURRENT_BINARY_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/artifact.fbs
  DEPENDS artifact.fbs)

llmc_library(llmc_artifact llmc_base llmc_cpu_plan)
target_sources(llmc_artifact PRIVATE ${generated})
target_include_directories(llmc_artifact SYSTEM PRIVATE ${LLMC_FLATBUFFERS_INCLUDE}
                                                      ${LLMC_XXHASH_INCLUDE})
target_compile_definitions(llmc_artifact PRIVATE XXH_INLINE_ALL)
llmc_optimize_for_size(Check*.cpp Migrate*.cpp Parse.cpp Serialize.cpp TuningFile.cpp Validate.cpp)
