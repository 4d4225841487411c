// A router has at most a few hundred logits a row, so this is plain scalar code.
#include "kernels/cpu/Arguments.h"
#include "kernels/cpu/Kernels.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace llmc::cpu {
namespace {

void routeRow(const RoutingArguments &routing, int64_t row) {
  const float *logits = routing.logits + row * routing.experts;
  float *weights = routing.weights + row * routing.chosen;
  int32_t *best = routing.chosenExperts + row * routing.chosen;
  const auto logit = [&](int32_t expert) {
    return std::isnan(logits[expert]) ? -FLT_MAX : std::clamp(logits[expert], -FLT_MAX, FLT_MAX);
  };

  // An insertion sort that keeps the first `chosen`. It is stable, so ties go to the lowest index.
  for (int32_t expert = 0; expert < routing.experts; ++expert) {
    int64_t place = std::min<int64_t>(expert, routing.chosen);
    for (; place > 0 && logit(expert) > logit(best[place - 1]); --place)
      if (place < routing.chosen)
        best[place] = best[place - 1];
    if (place < routing.chosen)
      best[place] = expert;
  }

  const float top = logit(best[0]);
  const bool amongChosen = routing.renormalize != 0;
  float total = 0;
  for (int32_t index = 0; index < (amongChosen ? routing.chosen : routing.experts); ++index)
    total += std::exp(logit(amongChosen ? best[index] : index) - top);
  for (int64_t assignment = 0; assignment < routing.chosen; ++assignment)
    weights[assignment] = std::exp(logit(best[assignment]) - top) / total;
}

} // namespace

void runRouting(const uint64_t *arguments, Workers &workers) {
  constexpr int64_t kLeastLogits = 512;
  const auto routing = readArguments<RoutingArguments>(arguments);
  workers.split(routing.rows, kLeastLogits / routing.experts, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      routeRow(routing, row);
  });
}

} // namespace llmc::cpu
