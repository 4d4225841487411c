find_package(CURL 7.85 REQUIRED)
llmc_library(llmc_source llmc_models llmc_checkpoint ${CMAKE_DL_LIBS})
# For its hash functions alone. Those of its older interface link without the rest of it.
set(OPENSSL_USE_STATIC_LIBS ON)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
target_link_libraries(llmc_source PRIVATE llmc_mlir OpenSSL::Crypto)
target_link_options(llmc_source INTERFACE LINKER:--exclude-libs,libcrypto.a)
set_source_files_properties(FileHash.cpp PROPERTIES COMPILE_DEFINITIONS OPENSSL_API_COMPAT=10101)
target_include_directories(llmc_source SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
