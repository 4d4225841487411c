find_package(CLI11 REQUIRED)

add_subdirectory(commands)
add_subdirectory(doctor)
add_executable(llmc Main.cpp CompileFlags.cpp Sources.cpp StoredFlags.cpp)
target_compile_options(llmc PRIVATE -O0)
target_link_libraries(llmc PRIVATE llmc_compiler_commands llmc_doctor llmc_cli CLI11::CLI11)
