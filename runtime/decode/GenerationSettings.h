// How a request picks its tokens and when it ends. Names and defaults are transformers'.
#pragma once

#include "runtime/base/Status.h"

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <vector>

namespace llmc {

inline constexpr int64_t kDefaultNewTokens = 256;

/// When a beam search that has as many finished answers as beams may end.
enum class EarlyStopping : uint8_t {
  Heuristic, ///< Once no running beam would beat them if it ended now.
  Always,
  Never, ///< Once no running beam could beat them at any length.
};

/// An option of transformers that would change the tokens, and that llmc lacks.
struct UnappliedOption {
  enum class Scope : uint8_t { Always, Greedy, Sampling, Beams };
  std::string key;
  Scope scope = Scope::Always; ///< The requests whose tokens it would change.
  std::string origin;          ///< Such as "generation_config.json: typical_p is 0.9".
};

/// What an answer's text must be.
struct OutputFormat {
  enum class Kind : uint8_t { Text, JsonSchema, Regex };
  Kind kind = Kind::Text;
  std::string source; ///< The schema or the expression.
};

struct ToolChoice {
  enum class Kind : uint8_t { Auto, None, Required };
  Kind kind = Kind::Auto;
  std::string name; ///< Of the one that is required, or empty for any.
};

inline constexpr int64_t kMaxTopLogprobs = 20;

struct GenerationSettings {
  std::optional<int64_t> maxNewTokens;
  int64_t maxLength = 0; ///< Prompt plus output. Counts only without maxNewTokens; 0 is off.
  float temperature = 0; ///< 0 is greedy, and the next three then have no effect.
  int64_t topK = 50;     ///< 0 is off.
  float topP = 1;
  float minP = 0;
  float repetitionPenalty = 1;
  /// Taken off a token's logit for each time that the answer has it, and once if it has it at all.
  float frequencyPenalty = 0, presencePenalty = 0;
  std::map<int32_t, float> logitBias;
  int64_t numBeams = 1;
  float lengthPenalty = 1;
  EarlyStopping earlyStopping = EarlyStopping::Heuristic;
  uint64_t seed = 0;
  /// Which of the seed's samples this is. A request's own seed makes it 0, so that the seed alone
  /// decides its draws. Requests that share one are numbered by their place in the call.
  std::optional<int64_t> sample;
  bool logprobs = false;   ///< Report that of each new token.
  bool reusePrefix = true; ///< Whether it takes state from earlier requests, and leaves its own.
  std::string cacheSalt;   ///< It shares prefixes only with requests that have the same.
  int64_t topLogprobs = 0; ///< Also report so many of the likeliest tokens at each place.
  bool promptLogprobs = false; ///< Those of the prompt, after its first token, come first.
  std::string adapter;         ///< The name of one that was loaded, or empty for the default.
  OutputFormat format;
  ToolChoice toolChoice;
  std::optional<bool> parallelToolCalls;
  std::vector<int32_t> eosTokens;
  bool ignoreEos = false;
  std::vector<std::string> stop;
  std::optional<int64_t> minNewTokens; ///< Until then, no EOS may be picked.
  int64_t minLength = 0;               ///< The same with the prompt. Counts only without the last.
  std::vector<int32_t> suppressedTokens;
  std::vector<int32_t> suppressedFirstTokens;
  std::vector<std::vector<int32_t>> badWords; ///< Runs of tokens that may not be completed.
  int64_t noRepeatNgramSize = 0;              ///< 0 is off.
  std::vector<UnappliedOption> unapplied;

  bool reportsLogprobs() const { return logprobs || promptLogprobs || topLogprobs > 0; }
  bool penalizesAnswer() const { return frequencyPenalty != 0 || presencePenalty != 0; }
  bool samples() const { return temperature > 0; }
  /// The most tokens to add to a prompt, before the artifact's own limit.
  int64_t newTokenLimit(int64_t promptLength) const;

  /// Sets what a request line calls `key`. Checks the value's type; `check` does its range.
  Status set(std::string_view key, const nlohmann::ordered_json &value);
  /// Refuses a value outside its range.
  Status check() const;
  /// Refuses to generate if one of `unapplied` would change the answer.
  Status checkAllApply() const;
};

/// Reads generation_config.json, or as transformers does, config.json if there is none. The latter
/// also gives the EOS if the first names none. Both may be missing, and `folder` may be empty.
Result<GenerationSettings> readGenerationDefaults(const std::filesystem::path &folder);

} // namespace llmc
