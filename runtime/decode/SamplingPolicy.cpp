// One sequence that grows by one pick a step. The device feeds each pick forward itself, so the
// next step can be queued before the host has seen it.
#include "runtime/decode/Generation.h"
#include "runtime/decode/Policies.h"
#include "runtime/decode/TokenBans.h"

namespace llmc {
namespace {

class SamplingPolicy final : public Generation {
public:
  SamplingPolicy(Request request, const Artifact &artifact, const Tokenizer *tokenizer)
      : Generation(std::move(request), artifact, tokenizer), length_(promptLength()),
        awaitsResults_(bansFollowPicks(settings_)) {}

  PositionRange wanted(int64_t /*sequence*/) const override { return {length_ - 1, length_}; }
  bool needsSteps() const override { return length_ <= footprint_.length; }
  bool awaitsResults() const override { return awaitsResults_; }

  void ask(int64_t sequence, PositionRange /*positions*/, std::vector<SamplingSettings> &picks,
           std::vector<int32_t> &bans) override {
    picks.push_back(sampling(sequence, length_));
    listBans(sequence, length_++, bans);
  }

  void accept(int64_t sequence, std::span<const Pick> picks, StateStore & /*store*/) override {
    const int32_t token = picks.front().token;
    sequences_[sequence].append(token);
    if (settings_.logprobs)
      output_.logprobs.push_back(picks.front().logprob);
    const bool goesOn = emit(token);
    if (isEos(token))
      finish(FinishReason::Eos);
    else if (!goesOn)
      finish(FinishReason::Stop);
    else if (std::ssize(sequences_[sequence].tokens) > footprint_.length)
      finish(FinishReason::Length);
  }

  void askAgain() override { length_ = std::ssize(sequences_.front().tokens); }

private:
  int64_t length_; ///< With the picks that are on their way.
  bool awaitsResults_;
};

} // namespace

std::unique_ptr<DecodePolicy> makeSamplingPolicy(Request request, const Artifact &artifact,
                                                 const Tokenizer *tokenizer) {
  return std::make_unique<SamplingPolicy>(std::move(request), artifact, tokenizer);
}

} // namespace llmc
