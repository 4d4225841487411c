// The log-probability of each token of a prompt, given those before it.
#include "runtime/decode/Policies.h"

namespace llmc {
namespace {

class ScoringPolicy final : public DecodePolicy {
public:
  explicit ScoringPolicy(Request request)
      : DecodePolicy(std::move(request.prompt), /*reusesPrefix=*/false) {
    finishIfScored();
  }

  Phase phase() const override { return Phase::Score; }
  PositionRange wanted(int64_t /*sequence*/) const override {
    return {requested_, footprint_.length};
  }
  bool needsSteps() const override { return requested_ < footprint_.length; }

  void ask(int64_t /*sequence*/, PositionRange positions, std::vector<SamplingSettings> & /*picks*/,
           std::vector<int32_t> & /*bans*/) override {
    requested_ = positions.end;
  }

  void accept(int64_t /*sequence*/, std::span<const Pick> picks, StateStore & /*store*/) override {
    for (const Pick &pick : picks)
      output_.logprobs.push_back(pick.logprob);
    scored_ += std::ssize(picks);
    finishIfScored();
  }

  void askAgain() override { requested_ = scored_; }

private:
  void finishIfScored() {
    if (scored_ == footprint_.length)
      reason_ = FinishReason::Scored;
  }

  int64_t requested_ = 0, scored_ = 0;
};

} // namespace

std::unique_ptr<DecodePolicy> makeScoringPolicy(Request request) {
  return std::make_unique<ScoringPolicy>(std::move(request));
}

} // namespace llmc
