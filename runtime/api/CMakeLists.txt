file(GLOB sources CONFIGURE_DEPENDS *.cpp)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

add_library(llmc_runtime SHARED ${sources})
target_link_libraries(llmc_runtime PRIVATE llmc_model)
target_include_directories(llmc_runtime INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_options(llmc_runtime PRIVATE LINKER:--version-script=${exports},--gc-sections,--icf=all)
# Sanitizers leave their own symbols for the program to define.
if(NOT LLMC_SANITIZE)
  target_link_options(llmc_runtime PRIVATE LINKER:--no-undefined)
endif()
# The soname changes only if old programs break, which they must not.
set_target_properties(
  llmc_runtime PROPERTIES SOVERSION 1 EXPORT_NAME runtime LINK_DEPENDS ${exports}
                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
