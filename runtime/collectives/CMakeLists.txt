llmc_library(llmc_collectives llmc_artifact llmc_checkpoint ${CMAKE_DL_LIBS})
