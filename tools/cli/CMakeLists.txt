find_package(CLI11 REQUIRED)

add_subdirectory(terminal)
llmc_library(llmc_cli llmc_server llmc_train llmc_tune llmc_launch llmc_report CLI11::CLI11)
llmc_optimize_for_size(*.cpp)
