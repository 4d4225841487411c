// What an x86 processor says of itself.
#pragma once

#include <hwy/detect_compiler_arch.h>

#if HWY_ARCH_X86_64
#include <cpuid.h>

namespace llmc::cpu {

/// All 0 for a leaf that the processor does not have.
struct Cpuid {
  Cpuid(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d); }
  unsigned a = 0, b = 0, c = 0, d = 0;
};

} // namespace llmc::cpu
#endif
