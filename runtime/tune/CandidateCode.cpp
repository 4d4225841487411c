#include "runtime/tune/CandidateCode.h"

#include "kernels/cuda/plan/Nvrtc.h"

#include <atomic>
#include <set>
#include <thread>

namespace llmc {
namespace {

std::set<std::string> launchedSources(std::span<const CandidatePlan> candidates) {
  std::set<std::string> sources;
  for (const auto &[plan, sizes] : candidates)
    for (const TrialSize &size : sizes)
      for (const Launch &launch : plan.routine.select(size.values.rows, size.decoding).launches)
        if (launch.module != kLibrary)
          sources.insert(plan.sources[launch.module]);
  return sources;
}

} // namespace

void CandidateCode::compile(std::span<const CandidatePlan> candidates) {
  std::vector<std::string> sources;
  for (const std::string &source : launchedSources(candidates))
    if (!bySource_.contains(source))
      sources.push_back(source);

  std::vector<CudaBinary> binaries(sources.size());
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> threads(
      std::min<size_t>(sources.size(), std::max(1U, std::thread::hardware_concurrency())));
  for (std::jthread &thread : threads)
    thread = std::jthread([&] {
      for (size_t index = 0; (index = next++) < sources.size();)
        binaries[index] = compileWithNvrtc(sources[index], computeCapability_);
    });
  threads.clear();

  for (size_t index = 0; index < sources.size(); ++index)
    if (CudaBinary &binary = binaries[index]; binary.error.empty())
      bySource_.emplace(sources[index], CodeModule{std::move(binary.cubin), std::move(binary.ptx)});
    else
      bySource_.emplace(sources[index], Status::failure(binary.error));
}

Result<std::vector<Routine>> CandidateCode::load(std::span<const CandidatePlan> candidates) {
  compile(candidates);
  std::vector<CodeModule> modules;
  std::map<std::string, int32_t> numbers;
  for (const std::string &source : launchedSources(candidates)) {
    numbers[source] = std::ssize(modules);
    LLMC_ASSIGN(modules.emplace_back(), bySource_.at(source));
  }
  if (!modules.empty())
    LLMC_TRY(device_.loadCode(modules, fmt::format("sm_{}", computeCapability_)));

  std::vector<Routine> routines;
  for (const CandidatePlan &candidate : candidates) {
    Routine &routine = routines.emplace_back(candidate.plan.routine);
    for (Variant &variant : routine.variants)
      for (Launch &launch : variant.launches)
        if (launch.module != kLibrary)
          launch.module = numbers[candidate.plan.sources[launch.module]];
  }
  return routines;
}

} // namespace llmc
