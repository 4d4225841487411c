// What goes into the engine, and what comes out.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/decode/GenerationSettings.h"
#include "runtime/text/reply/ReplySyntax.h"

#include <span>

namespace llmc {

class Grammar;
class Tokenizer;

/// A finished conversation is scored as it stands. Any other gets the generation prompt.
enum class PromptUse : uint8_t { Generation, Scoring };

struct Request {
  std::vector<int32_t> prompt;
  GenerationSettings settings; ///< Scoring reads only those for prefixes.
  /// False for a chat reply, which is decoded as a text of its own.
  bool continuesPrompt = true;
  PromptUse use = PromptUse::Generation;
  int64_t contextLength = 1; ///< Scoring leaves out so many of the prompt's first tokens.

  // RequestParser fills in the rest from the settings.
  int32_t adapterSlot = 0;
  const Tokenizer *tokenizer = nullptr; ///< Borrowed. Null for the engine's.
  std::shared_ptr<const Grammar> grammar;
  ReplySyntax reply;
  std::vector<int32_t> shownSpecials; ///< Special tokens that the reply's parser must see.
};

enum class FinishReason : uint8_t { Eos, Stop, Length, Scored, Cancelled };

constexpr std::string_view nameOf(FinishReason reason) {
  constexpr std::string_view kNames[] = {"eos", "stop", "length", "scored", "cancelled"};
  return kNames[static_cast<int>(reason)];
}

struct TokenLogprob {
  int32_t token = 0; ///< -1 where the model gives no more any chance.
  float logprob = 0;

  bool operator==(const TokenLogprob &) const = default;
};

/// An answer, or a piece of one. Pieces join to their answer.
struct Output {
  /// The new ids, up to and with an EOS or the one that completed a stop string.
  std::vector<int32_t> tokens;
  /// Whole characters, which end before a stop string. Empty without a tokenizer.
  std::string text;
  /// Of each new token, if the settings ask. From scoring, of each of the prompt's after its
  /// context.
  std::vector<float> logprobs;
  std::vector<TokenLogprob> alternatives; ///< `topLogprobs` for each of those, the likeliest first.

  bool empty() const { return tokens.empty() && text.empty() && logprobs.empty(); }
  void append(const Output &more);
};

struct DraftCounts {
  int64_t drafted = 0, accepted = 0;
};

struct Ending {
  FinishReason reason = FinishReason::Length;
  int64_t promptLength = 0;
  int64_t cachedTokens = 0; ///< Those of the prompt whose state came from an earlier request.
  std::optional<DraftCounts> drafts; ///< Nothing unless the engine speculates.
};

/// Refuses a prompt that is empty or too long, or holds an id outside the vocabulary.
Status checkPrompt(std::span<const int32_t> prompt, const Artifact &artifact);
Status checkTokenIds(std::span<const int32_t> tokens, int64_t vocabulary);
/// The value of a "tokens" key, with each id checked.
Result<std::vector<int32_t>> readTokenIds(const nlohmann::json &tokens, int64_t vocabulary);

/// Names the random stream of one beam of one of a seed's samples.
uint64_t randomStream(uint64_t seed, int64_t sample, int64_t beam);

} // namespace llmc
