find_package(CURL 7.85 REQUIRED)
llmc_library(llmc_source llmc_models llmc_checkpoint ${CMAKE_DL_LIBS})
target_link_libraries(llmc_source PRIVATE llmc_mlir) # For LLVM's hash functions.
target_include_directories(llmc_source SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
