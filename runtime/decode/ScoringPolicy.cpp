// The log-probability of each token of a prompt, given those before it.
#include "runtime/decode/Policies.h"

namespace llmc {
namespace {

class ScoringPolicy final : public DecodePolicy {
public:
  explicit ScoringPolicy(Request request)
      : DecodePolicy(request), requested_(request.contextLength - 1), scored_(requested_) {
    // Without a context it could take no prefix, and would only push those of others out.
    reusesPrefix_ &= request.contextLength > 1;
    finishIfScored();
  }

  Phase phase() const override { return Phase::Score; }
  PositionRange wanted(int64_t /*sequence*/) const override {
    return {requested_, footprint_.length};
  }
  bool needsSteps() const override { return requested_ < footprint_.length; }

  void ask(int64_t /*sequence*/, PositionRange positions, PickPlan & /*plan*/) override {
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

  int64_t requested_, scored_;
};

} // namespace

std::unique_ptr<DecodePolicy> makeScoringPolicy(Request request) {
  return std::make_unique<ScoringPolicy>(std::move(request));
}

} // namespace llmc
