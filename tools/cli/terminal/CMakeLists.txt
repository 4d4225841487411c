llmc_library(llmc_terminal llmc_base)
