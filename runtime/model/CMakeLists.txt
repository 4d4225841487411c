llmc_library(llmc_model llmc_engine)
