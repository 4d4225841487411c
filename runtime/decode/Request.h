// What goes into the engine, what comes out, and the client that carries both.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/decode/GenerationSettings.h"

#include <span>

namespace llmc {

struct Request {
  std::vector<int32_t> prompt;
  GenerationSettings settings;
  /// False for a chat reply, which is decoded as a text of its own.
  bool continuesPrompt = true;
};

enum class FinishReason : uint8_t { Eos, Stop, Length };

constexpr std::string_view nameOf(FinishReason reason) {
  constexpr std::string_view kNames[] = {"eos", "stop", "length"};
  return kNames[static_cast<int>(reason)];
}

struct Completion {
  /// The new ids, up to and with an EOS or the one that completed a stop string.
  std::vector<int32_t> tokens;
  /// Ends before a stop string. Absent without a tokenizer.
  std::optional<std::string> text;
  FinishReason reason = FinishReason::Length;
  int64_t promptLength = 0;
};

/// What one step did on all replicas, without its padding.
struct StepReport {
  Phase phase = Phase::Prefill;
  int64_t tokens = 0, sequences = 0;
  int64_t promptTokens = 0;      ///< Those of `tokens` that belong to prompts.
  int64_t attendedPositions = 0; ///< The sum of the sequences' lengths after the step.
  int64_t endedRequests = 0;

  void add(const StepReport &other) {
    if (other.phase != Phase::Decode)
      phase = other.phase;
    tokens += other.tokens;
    sequences += other.sequences;
    promptTokens += other.promptTokens;
    attendedPositions += other.attendedPositions;
    endedRequests += other.endedRequests;
  }
};

/// The engine calls its client on the thread that called the engine.
class Client {
public:
  virtual ~Client() = default;

  /// The next request, or nothing at the end. A failure takes its place in the order and comes back
  /// as that place's answer. Requests are pulled only when there is room for them.
  virtual std::optional<Result<Request>> next() = 0;
  /// False if `next` would have to wait. It is then called only once all else has been answered.
  virtual bool ready() { return true; }
  /// Asked before each step. True ends the run at once, and open requests get no answer.
  virtual bool cancelled() { return false; }
};

class GenerationClient : public Client {
public:
  /// New output of the earliest unanswered request. The pieces join to its answer, and text is cut
  /// only between characters. A beam search arrives in one piece.
  virtual void stream(std::span<const int32_t> /*tokens*/, std::string_view /*text*/) {}
  /// Called once for each request, in order.
  virtual void answer(const Result<Completion> &completion) = 0;
  /// Called when the device has finished a step.
  virtual void stepped(const StepReport & /*step*/) {}
};

class ScoringClient : public Client {
public:
  /// The log-probability of each token of a prompt after its first. Once a request, in order.
  virtual void answer(const Result<std::vector<float>> &logprobs) = 0;
};

/// Refuses a prompt that is empty or too long, or holds an id outside the vocabulary.
Status checkPrompt(std::span<const int32_t> prompt, const Artifact &artifact);
Status checkTokenIds(std::span<const int32_t> tokens, int64_t vocabulary);
/// The value of a "tokens" key, with each id checked.
Result<std::vector<int32_t>> readTokenIds(const nlohmann::json &tokens, int64_t vocabulary);

/// The most requests that may be pulled and not yet answered. Answers come in order, so this bounds
/// the memory of those that finished behind a slow one.
int64_t maxOpenRequests(const Artifact &artifact);

/// Names the random stream of one beam of the request at `place` in the input, counted from 0.
uint64_t randomStream(uint64_t seed, int64_t place, int64_t beam);

} // namespace llmc
