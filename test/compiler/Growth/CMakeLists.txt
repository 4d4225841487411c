add_executable(growth-test GrowthTest.cpp)
target_link_libraries(growth-test PRIVATE llmc_compiler GTest::gtest_main)
llmc_use_mlir(growth-test)
# The precompiled header was built as library code.
target_compile_options(growth-test PRIVATE -fPIC)
set_target_properties(growth-test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/bin
                                             POSITION_INDEPENDENT_CODE OFF)
# mlir::Block::recomputeOpOrder(), whose work the test counts.
target_link_options(growth-test PRIVATE LINKER:--wrap=_ZN4mlir5Block16recomputeOpOrderEv)
add_test(NAME growth-test COMMAND growth-test)
