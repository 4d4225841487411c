llmc_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name=Llmc)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS Analysis/*.cpp Transforms/*.cpp Codegen/*.cpp
     Cost/Counts/*.cpp Target/*.cpp Pipeline/*.cpp)
add_library(llmc_compiler STATIC ${sources})
llmc_use_mlir(llmc_compiler)
target_link_libraries(llmc_compiler PUBLIC llmc_dialects llmc_artifact llmc_models llmc_kernel_tuning
                      INTERFACE $<LINK_ONLY:llmc_checkpoint>)
