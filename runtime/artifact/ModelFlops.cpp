#include "runtime/artifact/ModelFlops.h"

namespace llmc {
namespace {

/// Adds up `amount(cost, rows)` over the dispatches of a phase that runs one sequence.
template <typename Amount>
double sumOver(const Artifact &artifact, Phase phase, int64_t length, Amount amount) {
  double total = 0;
  if (const Program *program = artifact.program(phase))
    for (const Command &command : program->commands)
      total += amount(artifact.costOf(command), StepSizes{length}.rows(command.rows));
  return total;
}

double attentionFlops(const RoutineCost &cost, int64_t length) {
  return static_cast<double>(cost.flopsPerPair) * causalPairs(length, cost.window);
}

} // namespace

double prefillFlops(const Artifact &artifact, int64_t length) {
  return sumOver(artifact, Phase::Prefill, length, [](const RoutineCost &cost, int64_t rows) {
    return static_cast<double>(cost.flopsPerRow) * rows + attentionFlops(cost, rows);
  });
}

double trainingFlops(const Artifact &artifact, int64_t length) {
  // The train program repeats some work, so the forward pass alone says how windows cut the pairs.
  const double perPair = sumOver(artifact, Phase::Evaluate, 1, attentionFlops);
  const double pairs = perPair > 0
                           ? sumOver(artifact, Phase::Evaluate, length, attentionFlops) / perPair
                           : causalPairs(length, 0);
  return static_cast<double>(length) * artifact.training.modelFlopsPerToken +
         pairs * artifact.training.attentionFlopsPerPair;
}

} // namespace llmc
