# XGrammar, from the sources that tools/setup fetched. Its own project file builds Python bindings
# with link-time optimisation, and neither is wanted here.
set(LLMC_XGRAMMAR ${PROJECT_SOURCE_DIR}/.deps/xgrammar CACHE PATH "XGrammar's sources")
if(NOT EXISTS ${LLMC_XGRAMMAR}/include/xgrammar/xgrammar.h)
  message(FATAL_ERROR "There is no XGrammar in ${LLMC_XGRAMMAR}; run tools/setup")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${LLMC_XGRAMMAR}/cpp/*.cc)
list(FILTER sources EXCLUDE REGEX "/tvm_ffi/")
add_library(xgrammar STATIC ${sources})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(xgrammar PRIVATE -w -O2 -DNDEBUG -ffunction-sections -fvisibility=hidden)
# runtime/grammar hears its warnings, and nothing is printed.
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_LOG_CUSTOMIZE=1)
target_include_directories(
  xgrammar SYSTEM PUBLIC ${LLMC_XGRAMMAR}/include ${LLMC_XGRAMMAR}/3rdparty/dlpack/include
                  PRIVATE ${LLMC_XGRAMMAR}/3rdparty/picojson)
