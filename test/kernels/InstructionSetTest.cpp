// Which instructions the CPU's kernels take. Linux's own list of the processor's flags is the
// reference.
#include "kernels/cpu/InstructionSet.h"

#include "kernels/cpu/Limits.h"
#include "runtime/device/cpu/ThreadPool.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <fstream>
#include <iterator>
#include <map>
#include <set>

namespace llmc::test {
namespace {

bool cpuinfoHas(const std::vector<std::string> &wanted) {
  std::ifstream file("/proc/cpuinfo");
  const std::set<std::string> words{std::istream_iterator<std::string>(file), {}};
  return std::ranges::all_of(wanted, [&](const auto &word) { return words.contains(word); });
}

TEST(InstructionSet, IsOfferedIfTheProcessorHasIt) {
  const std::map<std::string_view, std::pair<std::vector<std::string>, int64_t>> needs{
      {"portable", {{}, HWY_STATIC_TARGET}},
      {"avx2", {{"avx2", "fma"}, HWY_AVX2}},
      {"avx-vnni", {{"avx_vnni"}, HWY_AVX2}},
      {"avx512", {{"avx512bw"}, HWY_AVX3}},
      {"avx512-vnni", {{"avx512_vnni"}, HWY_AVX3}},
      {"avx512-bf16", {{"avx512_bf16"}, HWY_AVX3}},
      {"amx", {{"amx_bf16"}, HWY_AVX3}}};
  for (const cpu::InstructionSet &set : cpu::instructionSets()) {
    const auto &[flags, target] = needs.at(set.name);
    ASSERT_EQ(set.isOffered(), cpuinfoHas(flags)) << set.name;
    if (!set.isOffered())
      continue;
    cpu::useInstructionSet(set);
    const auto pool = *ThreadPool::start(1);
    const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
    EXPECT_EQ(targets & -targets, target) << set.name;
    EXPECT_EQ(pool->bf16.instructions, set.findBf16 ? set.findBf16() : nullptr);
    if (set.findBf16)
      EXPECT_GT(cpu::measureBf16Rate(*pool), 0);
  }
  cpu::useInstructionSet(cpu::defaultInstructionSet());
}

TEST(InstructionSet, TheDefaultHasBf16OnlyOnAmdAndNeverAmx) {
  const cpu::InstructionSet &set = cpu::defaultInstructionSet();
  EXPECT_EQ(set.name == "avx512-bf16", cpuinfoHas({"AuthenticAMD", "avx512_bf16"}));
  EXPECT_EQ(set.hasVnni, cpuinfoHas({"avx512_vnni"}) || cpuinfoHas({"avx_vnni"}));
  EXPECT_NE(set.name, "amx");
}

} // namespace
} // namespace llmc::test
