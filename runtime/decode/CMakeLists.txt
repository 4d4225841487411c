llmc_library(llmc_decode llmc_state llmc_text)
