llmc_library(llmc_report llmc_terminal llmc_model llmc_train)
llmc_optimize_for_size(*.cpp)
