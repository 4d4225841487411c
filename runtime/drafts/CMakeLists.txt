llmc_library(llmc_drafts llmc_engine)
