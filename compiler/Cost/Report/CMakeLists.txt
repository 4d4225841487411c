llmc_library(llmc_cost_report llmc_artifact)
# For LLVM's JSON and HTML writers alone.
target_link_libraries(llmc_cost_report PRIVATE llmc_mlir)
