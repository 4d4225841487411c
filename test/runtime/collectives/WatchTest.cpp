// Each of these ends its job, so ctest runs it alone and looks for the error.
#include "test/runtime/collectives/SixRanks.h"

namespace llmc::test {
namespace {

class Doomed : public SixRanks {};

TEST_F(Doomed, StepThatALiveRankNeverJoins) {
  const Group &everyone = ranks.group(kBoth);
  std::byte value[sizeof(float)] = {};
  if (ranks.rank() == 4)
    ranks.barrier(kBoth);
  everyone.run({.input = value, .output = value, .inputBytes = sizeof value});
  ADD_FAILURE() << "the step finished";
}

TEST_F(Doomed, ExchangeThatARankHasLeft) {
  if (ranks.rank() == 4)
    return;
  ranks.barrier(kBoth);
  ADD_FAILURE() << "the exchange finished";
}

} // namespace
} // namespace llmc::test
