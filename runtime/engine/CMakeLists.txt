llmc_library(llmc_engine llmc_decode llmc_step)
