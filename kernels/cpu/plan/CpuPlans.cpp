#include "kernels/cpu/plan/CpuPlans.h"

#include "kernels/cpu/Arguments.h"

namespace llmc {
namespace {

class StoredChoices final : public Chooser {
public:
  explicit StoredChoices(std::span<const TunedChoice> choices) : choices_(choices) {}

  int64_t choose(const Choice &choice) override {
    for (const TunedChoice &stored : choices_)
      if (stored.name == choice.name && stored.lastRow == choice.lastRow &&
          choice.allows(stored.value))
        return stored.value;
    return choice.usual;
  }

private:
  std::span<const TunedChoice> choices_;
};

Launch planInterleaving(const Interleaving &copy) {
  const Argument ranks = Argument::bits(copy.ranks);
  return {.name = cpu::kInterleaveKernel,
          .arguments = {copy.source, copy.destination, copy.separates ? copy.turns : ranks,
                        copy.separates ? ranks : copy.turns, Argument::bits(copy.runBytes)}};
}

} // namespace

Routine planOnCpu(KernelProblem problem, std::span<const TunedChoice> choices) {
  StoredChoices chooser(choices);
  std::visit(
      [&](auto &each) {
        if constexpr (requires { each.tuning; })
          each.tuning.chooser = &chooser;
      },
      problem);
  const auto serving = makeCpuKernelLibrary();
  const auto training = makeCpuTrainingKernelLibrary();
  const auto collectives = [](const CollectiveProblem &collective) {
    return RoutinePlan{planCollective(collective, planInterleaving)};
  };
  return TargetLibraries{*serving, *training, collectives}.plan(problem).routine;
}

} // namespace llmc
