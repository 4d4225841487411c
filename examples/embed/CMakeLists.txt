cmake_minimum_required(VERSION 3.16)
project(complete C)

find_package(llmc 0.1 REQUIRED)
add_executable(complete complete.c)
target_link_libraries(complete PRIVATE llmc::runtime)
