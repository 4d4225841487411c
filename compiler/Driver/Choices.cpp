#include "compiler/Driver/Choices.h"

#include "compiler/Cost/Analyze.h"
#include "compiler/Pipeline/Placement.h"
#include "compiler/Transforms/Placement/Shortfall.h"

namespace llmc {
namespace {

struct Refusal {
  CompileOptions options;
  Shortfall shortfall;
};

void announce(const AutoChoice &choice, const Planning &planning) {
  if (!choice.layoutWarning.empty())
    planning.warn(choice.layoutWarning);
  for (const std::string &note : {choice.layoutNote, choice.recomputationNote})
    if (!note.empty())
      planning.tell(note);
}

/// The estimated choice, and then the same with all layers recomputed and with none. What one more
/// layer saves may be less than it costs.
std::vector<AutoChoice> withFallbacks(const AutoChoice &estimated, int64_t layers) {
  std::vector<AutoChoice> choices = {estimated};
  for (const int64_t count : {layers, int64_t{0}})
    if (count != estimated.options.recomputedLayers) {
      AutoChoice &other = choices.emplace_back(estimated);
      other.options.recomputedLayers = count;
      other.recomputationNote =
          fmt::format("layers recomputed: {}, to meet --device-memory", count);
    }
  return choices;
}

/// Offloading changes the activations a little, so the budget that a refusal names may be refused
/// in turn.
Status refuseWithLeast(mlir::MLIRContext *context, std::vector<Refusal> refusals,
                       const BudgetedWork &work) {
  const int64_t given = refusals.front().options.placement.budgetBytes;
  while (true) {
    Refusal &least = *std::ranges::min_element(
        refusals, {}, [](const Refusal &each) { return each.shortfall.leastBytes; });
    least.options.placement.budgetBytes = least.shortfall.leastBytes;
    Attempt outcome(context, [&] { return work.run(least.options); });
    if (outcome.status().ok())
      return Status::failure(least.shortfall.describe(given));
    const std::optional<Shortfall> &shortfall = outcome.shortfall();
    if (!shortfall)
      return outcome.accept();
    least.shortfall = *shortfall;
  }
}

} // namespace

Status runWithinBudget(mlir::ModuleOp model, std::vector<AutoChoice> layouts,
                       const Planning &planning, const BudgetedWork &work) {
  const int64_t layers = cost::countLayers(model);
  std::vector<Refusal> refusals;
  for (AutoChoice &layout : layouts) {
    const bool isFirst = &layout == &layouts.front();
    if (planning.choosesRecomputation) {
      Attempt outcome(model.getContext(), [&] { return work.chooseRecomputation(layout); });
      if (!outcome.status().ok() && isFirst)
        return outcome.accept();
      if (!outcome.status().ok())
        continue;
    }
    const bool followsBudget =
        planning.choosesRecomputation && boundsAllMemory(layout.options.placement);
    for (AutoChoice &choice : followsBudget ? withFallbacks(layout, layers) : std::vector{layout}) {
      Attempt outcome(model.getContext(), [&] { return work.run(choice.options); });
      const std::optional<Shortfall> &shortfall = outcome.shortfall();
      if (!shortfall && (outcome.status().ok() || isFirst)) {
        announce(choice, planning);
        return outcome.accept();
      }
      // Only what would be tried under any budget can vouch for the least one.
      const int64_t count = choice.options.recomputedLayers;
      if (shortfall && (!followsBudget || count == 0 || count == layers))
        refusals.push_back({std::move(choice.options), *shortfall});
    }
  }
  return refuseWithLeast(model.getContext(), std::move(refusals), work);
}

} // namespace llmc
