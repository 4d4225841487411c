// A decode policy from outside the runtime, which takes several picks from one step.
#pragma once

#include "runtime/decode/DecodePolicy.h"

#include <random>

namespace llmc::test {

/// Runs guesses behind its last token, keeps those that the model would have picked itself, and
/// takes the others back. So it answers as greedy search does.
class DraftingPolicy final : public DecodePolicy {
public:
  /// It guesses from `answer`, with mistakes, and gives as many tokens with their logprobs.
  DraftingPolicy(Request request, std::vector<int32_t> answer, uint32_t seed)
      : DecodePolicy(request), answer_(std::move(answer)), random_(seed),
        known_(footprint_.promptLength) {
    footprint_.length += std::ssize(answer_);
  }

  PositionRange wanted(int64_t /*sequence*/) const override {
    return {known_ - 1, waits_ ? known_ - 1 : std::min(known_ + guesses_, footprint_.length)};
  }
  bool needsSteps() const override { return true; }
  bool awaitsResults() const override { return true; }

  void ask(int64_t /*sequence*/, PositionRange positions, PickPlan &plan) override {
    for (int64_t position = known_; position < positions.end; ++position) {
      const int32_t right = answer_[position - footprint_.promptLength];
      tokens().push_back(random_() % 4 > 0 ? right : right == 0);
    }
    plan.picks.resize(positions.size(),
                      {.topP = 1, .repetitionPenalty = 1, .minKept = 1, .reportsLogprob = 1});
    waits_ = true;
  }

  void accept(int64_t /*sequence*/, std::span<const Pick> picks, StateStore &store) override {
    for (const Pick &pick : picks) {
      output_.tokens.push_back(pick.token);
      output_.logprobs.push_back(pick.logprob);
      ++known_;
      if (known_ > std::ssize(tokens()) || tokens()[known_ - 1] != pick.token)
        break;
    }
    tokens().resize(known_);
    tokens().back() = output_.tokens.back();
    store.truncate(sequences_.front().state, known_ - 1);
    waits_ = false;
    guesses_ = random_() % 5;
    if (known_ > footprint_.length)
      reason_ = FinishReason::Length;
  }

  void askAgain() override {
    tokens().resize(known_);
    waits_ = false;
  }

private:
  std::vector<int32_t> &tokens() { return sequences_.front().tokens; }

  std::vector<int32_t> answer_;
  std::minstd_rand random_;
  int64_t known_, guesses_ = 3;
  bool waits_ = false;
};

} // namespace llmc::test
