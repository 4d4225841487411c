#include "compiler/Cost/Report/Scenario.h"

#include "runtime/artifact/RoutineCost.h"

#include <fmt/core.h>

namespace llmc::cost {

Count Scenario::attentionFlops(int64_t flopsPerPair, int64_t window, Pairs counted) const {
  const Count perPair = Count(batch) * flopsPerPair;
  // The last token's row of the square is not masked, so there is nothing to halve.
  if (phase == Phase::Decode)
    return perPair * visiblePositions(1, length, counted == Pairs::Causal ? window : 0);
  if (counted == Pairs::Causal)
    return perPair * causalPairs(length, window);
  return perPair * length * length / (counted == Pairs::Half ? 2 : 1);
}

std::string Scenario::convention() const {
  constexpr std::string_view kPairs[] = {"the exact unmasked pairs",
                                         "half the square, even under a window",
                                         "the whole square, even under a window"};
  const bool decodes = phase == Phase::Decode;
  return fmt::format(
      "matmuls alone; a multiply-add is 2; attention counts {}{}; the head runs at {}",
      decodes && pairs != Pairs::Causal ? "every position, even under a window"
                                        : kPairs[static_cast<int>(pairs)],
      phase == Phase::Train ? ", and twice that backward" : "",
      decodes || phase == Phase::Prefill ? "the last position" : "every position");
}

} // namespace llmc::cost
