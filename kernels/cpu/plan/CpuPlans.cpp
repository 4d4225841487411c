#include "kernels/cpu/plan/CpuPlans.h"

#include "kernels/cpu/Arguments.h"

namespace llmc {
namespace {

Launch planInterleaving(const Interleaving &copy) {
  const Argument ranks = Argument::bits(copy.ranks);
  return {.name = cpu::kInterleaveKernel,
          .arguments = {copy.source, copy.destination, copy.separates ? copy.turns : ranks,
                        copy.separates ? ranks : copy.turns, Argument::bits(copy.runBytes)}};
}

} // namespace

Routine planOnCpu(const KernelProblem &problem) {
  const auto serving = makeCpuKernelLibrary();
  const auto training = makeCpuTrainingKernelLibrary();
  const auto collectives = [](const CollectiveProblem &collective) {
    return RoutinePlan{planCollective(collective, planInterleaving)};
  };
  return TargetLibraries{*serving, *training, collectives}.plan(problem).routine;
}

} // namespace llmc
