llmc_library(llmc_cuda_toolkit ${CMAKE_DL_LIBS})
