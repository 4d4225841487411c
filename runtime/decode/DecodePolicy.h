// How a request is answered: which picks it wants from a step, and what it makes of them.
#pragma once

#include "runtime/decode/Request.h"
#include "runtime/step/StepBuilder.h"

#include <chrono>

#include <utility>

namespace llmc {

/// A request's only sequence, or one of its beams.
struct Sequence {
  std::vector<int32_t> tokens; ///< The prompt, then the picks that have reached the host.
  SequenceState state;
  int64_t slotIndex = 0;          ///< Among its request's batch slots.
  std::vector<uint32_t> seen;     ///< `tokens` as a bit set. Empty without a repetition penalty.
  bool slotHasSeenTokens = false; ///< The device's row of SeenTokens is this sequence's.

  void append(int32_t token) {
    tokens.push_back(token);
    see(token);
  }
  void see(int32_t token) {
    if (!seen.empty())
      seen[token / 32] |= 1U << (token % 32);
  }
};

struct PositionRange {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
};

class SpeculativePolicy;

/// The engine runs each sequence up to the end of what the policy wants, in as many steps as that
/// takes. It may give up a sequence's state and compute it again, which the policy need not notice.
/// One thread uses a policy at a time.
class DecodePolicy {
public:
  virtual ~DecodePolicy() = default;

  /// The most that its sequences ever hold. Each takes a batch slot.
  const Footprint &footprint() const { return footprint_; }
  bool reusesPrefix() const { return reusesPrefix_; }
  PrefixScope scope() const { return scope_; }
  /// Never empty. Several all start with the prompt.
  std::span<Sequence> sequences() { return sequences_; }

  /// Phase::Prefill, whose steps pick tokens, or Phase::Score.
  virtual Phase phase() const { return Phase::Prefill; }
  /// The positions whose results it has yet to ask for. Empty while it waits, and after its last.
  virtual PositionRange wanted(int64_t sequence) const = 0;
  /// False once it will want no more, though results may be on their way.
  virtual bool needsSteps() const = 0;
  /// Whether its next step cannot be planned before this one's results have arrived.
  virtual bool awaitsResults() const { return false; }

  /// Null unless it takes drafts.
  virtual SpeculativePolicy *speculative() { return nullptr; }

  /// Comes before each step is planned. What it does not commit, it can still truncate.
  virtual void settle(StateStore &store) {
    for (Sequence &sequence : sequences_)
      store.commit(sequence.state, sequence.tokens);
  }

  /// False if it has work of its own to finish before its next step, even by that time.
  virtual bool isReadyBy(std::chrono::steady_clock::time_point /*deadline*/) { return true; }

  /// The first of the wanted positions have joined a step. Unless it scores, it fills in the empty
  /// `plan`, whose lists it keeps until the next call of any function.
  virtual void ask(int64_t sequence, PositionRange positions, PickPlan &plan) = 0;
  /// The results of one `ask`, all finite. It may fork, truncate and release its sequences.
  virtual void accept(int64_t sequence, std::span<const Pick> picks, StateStore &store) = 0;
  /// The results that it has asked for and not yet accepted will never come, so it wants them
  /// again.
  virtual void askAgain() = 0;
  /// Why the sequence could pick nothing, if the request's own settings are the cause.
  virtual Status explainNoPick(int64_t /*sequence*/) const { return {}; }

  /// What nothing can take back any more, since the last call.
  Output takeOutput() { return std::exchange(output_, {}); }
  std::optional<FinishReason> finishReason() const { return reason_; }

protected:
  /// The footprint starts as that of one sequence that runs all but the prompt's last token.
  /// Takes the prompt out of `request`.
  explicit DecodePolicy(Request &request);

  Footprint footprint_;
  bool reusesPrefix_;
  PrefixScope scope_;
  std::vector<Sequence> sequences_;
  Output output_;
  std::optional<FinishReason> reason_;
};

/// Sampling, beams or scoring, as the request says. Refuses one that the artifact cannot run.
/// Without a `tokenizer`, here or in the request, answers have no text and stop strings are
/// refused. With `speculates`, sampling takes drafts.
Result<std::unique_ptr<DecodePolicy>> makePolicy(Request request, const Artifact &artifact,
                                                 const Tokenizer *tokenizer, bool speculates);

} // namespace llmc
