llmc_library(llmc_collectives llmc_format llmc_weights ${CMAKE_DL_LIBS})
