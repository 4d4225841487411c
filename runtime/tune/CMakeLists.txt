llmc_library(llmc_tune llmc_kernel_tuning llmc_artifact llmc_checkpoint llmc_device)
llmc_optimize_for_size(*.cpp)
