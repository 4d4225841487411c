llmc_library(llmc_decode llmc_step llmc_text)
