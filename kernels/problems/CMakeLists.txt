llmc_library(llmc_kernel_problems fmt::fmt)
