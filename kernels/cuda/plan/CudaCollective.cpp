#include "kernels/cuda/plan/CudaCollective.h"

#include "kernels/cuda/plan/CudaSource.h"

#include <fmt/core.h>

#include <bit>
#include <numeric>

namespace llmc {
namespace {

Launch planInterleaving(const Interleaving &copy, CudaSources &sources) {
  constexpr int64_t kThreads = 256, kMostBlocks = 8 * kMultiprocessors;
  constexpr std::string_view kUnits[] = {"unsigned char", "unsigned short", "unsigned",
                                         "unsigned long long", "Vector"};
  const int64_t unit = std::gcd<int64_t>(copy.runBytes, 16);
  const CudaKernel kernel = {
      .name = kInterleavePartsKernel,
      .header = "Interleave.cuh",
      .function = fmt::format("interleaveParts<{}, InterleaveShape{{.ranks = {}, .threads = {}, "
                              ".unitsPerRun = {}, .separates = {}}}>",
                              kUnits[std::countr_zero<uint64_t>(unit)], copy.ranks, kThreads,
                              copy.runBytes / unit, copy.separates),
      .parameterType = "InterleaveArguments",
      .threads = kThreads};
  Extent blocks =
      Extent::of(Symbol::Rows, std::min(copy.rowBytes / unit, kMostBlocks * kThreads), kThreads);
  blocks.limit = kMostBlocks;
  return sources.add(kernel, {blocks}, {copy.source, copy.destination, copy.turns});
}

} // namespace

RoutinePlan planCudaCollective(const CollectiveProblem &problem, int computeCapability) {
  CudaSources sources(computeCapability);
  Routine routine = planCollective(
      problem, [&](const Interleaving &copy) { return planInterleaving(copy, sources); });
  return sources.finish(std::move(routine));
}

} // namespace llmc
