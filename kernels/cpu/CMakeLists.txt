find_package(hwy REQUIRED GLOBAL)

llmc_library(llmc_cpu_kernels hwy::hwy)
# Leaves AVX-512, AVX2 and portable code: each further instruction set would be compiled in full.
target_compile_definitions(llmc_cpu_kernels PUBLIC "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4)"
                                                   HWY_BROKEN_EMU128=0)
# Clang's scheduler hoists loads until a tile's sums spill, which halves the speed with AVX2.
target_compile_options(llmc_cpu_kernels PRIVATE
                       "$<$<CXX_COMPILER_ID:Clang>:SHELL:-mllvm -enable-misched=false>")
# Unrolling is a request for speed, which a build with sanitizers may turn down.
target_compile_options(llmc_cpu_kernels PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
