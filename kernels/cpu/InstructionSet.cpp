#include "kernels/cpu/InstructionSet.h"

#include "kernels/cpu/Cpuid.h"

#include <hwy/targets.h>

#include <algorithm>
#include <ranges>

namespace llmc::cpu {
namespace {

using enum InstructionSet::Vectors;

constexpr InstructionSet kSets[] = {{"portable", Portable},
                                    {"avx2", Avx2},
                                    {"avx-vnni", Avx2, true},
                                    {"avx512", Avx512},
                                    {"avx512-vnni", Avx512, true},
                                    {"avx512-bf16", Avx512, true, findAvx512Bf16, true},
                                    {"amx", Avx512, true, findAmxBf16}};

int64_t highwayTargetOf(const InstructionSet &set) {
  return set.vectors == Avx512 ? HWY_AVX3 : set.vectors == Avx2 ? HWY_AVX2 : HWY_STATIC_TARGET;
}

const InstructionSet *&current() {
  static const InstructionSet *set = &defaultInstructionSet();
  return set;
}

} // namespace

#if HWY_ARCH_X86_64
bool InstructionSet::isOffered() const {
  static const int64_t targets = hwy::SupportedTargets(); // Before any is disabled.
  const bool offersVnni =
      (vectors == Avx512 ? Cpuid(7, 0).c & bit_AVX512VNNI : Cpuid(7, 1).a & bit_AVXVNNI) != 0;
  return (targets & highwayTargetOf(*this)) != 0 && (!hasVnni || offersVnni) &&
         (!findBf16 || findBf16());
}

const InstructionSet &defaultInstructionSet() {
  // On Intel's cores vdpbf16ps is slower than multiplying in f32.
  const auto isWanted = [](const InstructionSet &set) {
    return !set.findBf16 || (set.findBf16 == findAvx512Bf16 && __builtin_cpu_is("amd"));
  };
  static const InstructionSet &best =
      *std::ranges::find_if(kSets | std::views::reverse,
                            [&](const auto &set) { return isWanted(set) && set.isOffered(); });
  return best;
}
#else
bool InstructionSet::isOffered() const { return vectors == Portable; }
const InstructionSet &defaultInstructionSet() { return kSets[0]; }
#endif

std::span<const InstructionSet> instructionSets() { return kSets; }

const InstructionSet &currentInstructionSet() { return *current(); }

void useInstructionSet(const InstructionSet &set) {
  current() = &set;
  // Highway gives the better targets the lower bits. Left to its next dispatch, the choice would
  // be the unmasked one for a moment, which another thread could see.
  hwy::DisableTargets(highwayTargetOf(set) - 1);
  hwy::GetChosenTarget().Update(hwy::SupportedTargets());
}

} // namespace llmc::cpu
