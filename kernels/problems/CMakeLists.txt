llmc_library(llmc_kernel_problems fmt::fmt)
llmc_optimize_for_size(ProblemFields.cpp)
