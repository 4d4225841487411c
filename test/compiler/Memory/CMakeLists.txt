llmc_test(arena-test)
foreach(part Arena Occupancy)
  target_sources(arena-test PRIVATE ${PROJECT_SOURCE_DIR}/compiler/Transforms/Memory/${part}.cpp)
endforeach()
