add_executable(llmc_render_templates RenderTemplates.cpp)
target_compile_options(llmc_render_templates PRIVATE -O0)
target_link_libraries(llmc_render_templates PRIVATE llmc_text)
set_target_properties(llmc_render_templates PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                       ${PROJECT_BINARY_DIR}/test/bin)
