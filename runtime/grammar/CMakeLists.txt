include(${PROJECT_SOURCE_DIR}/cmake/XGrammar.cmake)

llmc_library(llmc_grammar llmc_text xgrammar Threads::Threads)
