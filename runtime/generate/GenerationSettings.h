// How a request picks its tokens and when it ends. Names and defaults are transformers'.
#pragma once

#include "runtime/base/Status.h"

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

namespace llmc {

inline constexpr int64_t kDefaultNewTokens = 256;

/// When a beam search that has as many finished answers as beams may end.
enum class EarlyStopping : uint8_t {
  Heuristic, ///< Once no running beam would beat them if it ended now.
  Always,
  Never, ///< Once no running beam could beat them at any length.
};

struct GenerationSettings {
  std::optional<int64_t> maxNewTokens;
  int64_t maxLength = 0; ///< Prompt plus output. Counts only without maxNewTokens; 0 is off.
  float temperature = 0; ///< 0 is greedy, and the next three then have no effect.
  int64_t topK = 50;     ///< 0 is off.
  float topP = 1;
  float minP = 0;
  float repetitionPenalty = 1;
  int64_t numBeams = 1;
  float lengthPenalty = 1;
  EarlyStopping earlyStopping = EarlyStopping::Heuristic;
  uint64_t seed = 0;
  std::vector<int32_t> eosTokens;
  bool ignoreEos = false;
  std::vector<std::string> stop;

  bool samples() const { return temperature > 0; }
  /// The most tokens to add to a prompt, before the artifact's own limit.
  int64_t newTokenLimit(int64_t promptLength) const;

  /// Sets what a request line calls `key`. Checks the value's type; `check` does its range.
  Status set(std::string_view key, const nlohmann::json &value);
  /// Refuses a value outside its range.
  Status check() const;
};

/// Reads generation_config.json, and config.json if that names no EOS. Either file may be missing,
/// and `folder` may be empty. `warn` hears of each option that is set there and that llmc lacks.
Result<GenerationSettings>
readGenerationDefaults(const std::filesystem::path &folder,
                       const std::function<void(const std::string &)> &warn);

} // namespace llmc
