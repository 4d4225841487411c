find_package(Boost 1.81 REQUIRED)

llmc_library(llmc_server llmc_model Boost::headers)
