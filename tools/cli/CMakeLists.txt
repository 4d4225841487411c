find_package(CLI11 REQUIRED)

add_subdirectory(terminal)
llmc_library(llmc_cli llmc_server llmc_train llmc_tune llmc_launch llmc_report CLI11::CLI11)
# Parsing flags takes no time at run time, and optimising CLI11 doubles the time to build it.
set_source_files_properties(ArtifactCommands.cpp CommandLine.cpp PROPERTIES COMPILE_OPTIONS -O0)
