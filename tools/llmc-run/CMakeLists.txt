add_executable(llmc-run Main.cpp)
target_link_libraries(llmc-run PRIVATE llmc_cli)
target_link_options(llmc-run PRIVATE LINKER:--gc-sections,--icf=all)
