find_package(hwy REQUIRED GLOBAL)

# Shared, so that a package holds one copy for its programs and the C library.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(llmc_cpu_kernels SHARED ${sources})
target_link_libraries(llmc_cpu_kernels PUBLIC hwy::hwy)
target_link_options(llmc_cpu_kernels PRIVATE LINKER:-Bsymbolic-functions,--gc-sections,--icf=all)
set_target_properties(llmc_cpu_kernels PROPERTIES
                      SOVERSION 0 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/llmc)
# Leaves AVX-512, AVX2 and portable code: each further instruction set would be compiled in full.
target_compile_definitions(llmc_cpu_kernels PUBLIC "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)"
                                                   HWY_BROKEN_EMU128=0)
# Clang's scheduler hoists loads until a tile's sums spill, which halves the speed with AVX2.
target_compile_options(llmc_cpu_kernels PRIVATE
                       "$<$<CXX_COMPILER_ID:Clang>:SHELL:-mllvm -enable-misched=false>")
# Unrolling is a request for speed, which a build with sanitizers may turn down.
target_compile_options(llmc_cpu_kernels PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
