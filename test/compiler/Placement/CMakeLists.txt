llmc_test(placement-test)
foreach(part Events Tiers Packing Residency Streams Timeline Updates)
  target_sources(placement-test
                 PRIVATE ${PROJECT_SOURCE_DIR}/compiler/Transforms/Placement/${part}.cpp)
endforeach()
