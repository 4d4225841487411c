llmc_library(llmc_cost_report llmc_format)
# For LLVM's JSON and HTML writers alone.
target_link_libraries(llmc_cost_report PRIVATE llmc_mlir)
