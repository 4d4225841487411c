llmc_library(llmc_model llmc_drafts)
