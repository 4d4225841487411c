// Typed, range-checked access to the keys of a config.json.
#pragma once

#include "runtime/base/Status.h"

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <functional>
#include <set>
#include <vector>

namespace llmc::models {

// Limits, well above any real model. They keep every product of sizes inside 64 bits.
inline constexpr int64_t kMaxLayers = 1024;
inline constexpr int64_t kMaxHidden = 1 << 17;
inline constexpr int64_t kMaxMlpWidth = 1 << 20;
inline constexpr int64_t kMaxHeads = 1024;
inline constexpr int64_t kMaxHeadSize = 4096;
inline constexpr int64_t kMaxTaps = 64;
inline constexpr int64_t kMaxExperts = 1024;
inline constexpr int64_t kMaxVocabulary = 1 << 22;
inline constexpr int64_t kMaxPositions = 1 << 24; ///< f32 holds every position up to here.
inline constexpr uint64_t kMaxConfigBytes = 4 << 20;

/// What reading a config has found to say.
struct Findings {
  Status status; ///< The first refusal.
  std::vector<std::string> warnings;
};

/// A getter given a bad value records a refusal and returns a harmless one, so a family reads
/// straight through and is checked once. An absent key gives the default. Null is an error, except
/// to the `optional` getters, where it means none.
class Config {
public:
  /// Borrows `object` and `findings`. `path` comes before key names in messages.
  Config(const nlohmann::json &object, Findings &findings, std::string path = "");

  /// From 1 to `limit`.
  int64_t size(std::string_view key, int64_t fallback, int64_t limit);
  std::optional<int64_t> optionalSize(std::string_view key, std::optional<int64_t> fallback,
                                      int64_t limit);
  /// From 0 to `limit`.
  int64_t index(std::string_view key, int64_t fallback, int64_t limit);
  /// Null or absent is an empty list.
  std::vector<int64_t> indices(std::string_view key, int64_t limit);

  /// Above 0, and a normal number in f32. Without a fallback the key is required.
  double positive(std::string_view key, std::optional<double> fallback);
  std::optional<double> optionalPositive(std::string_view key,
                                         std::optional<double> fallback = std::nullopt);

  /// From 0 to 1. Null is 0.
  double rate(std::string_view key, double fallback = 0);

  /// A list of exactly `count` such numbers.
  std::vector<double> positives(std::string_view key, size_t count);

  /// Null is false, as it is to Python.
  bool flag(std::string_view key, bool fallback);
  std::optional<std::string> optionalText(std::string_view key);
  std::optional<std::vector<std::string>> optionalTexts(std::string_view key);
  /// None for an empty object too.
  std::optional<Config> optionalObject(std::string_view key);

  /// Whether the key holds something other than null, false, 0 or an empty value.
  bool isSet(std::string_view key);
  /// Whether it is there at all.
  bool has(std::string_view key) { return find(key); }
  /// Whether it holds anything but null.
  bool isGiven(std::string_view key);
  /// Whichever of two spellings the file uses. If it has both they must agree.
  std::string_view spelling(std::string_view key, std::string_view synonym);
  /// Accepts a key that has no bearing on the result.
  void ignore(std::string_view key);
  /// The keys that are set and that nothing has asked for.
  std::vector<std::string> unreadKeys() const;

  /// Both say "KEY is VALUE; reason".
  void refuse(std::string_view key, std::string_view reason);
  void warn(std::string_view key, std::string_view reason);

private:
  const nlohmann::json *find(std::string_view key);
  int64_t integer(std::string_view key, const nlohmann::json &value, int64_t least, int64_t limit);
  std::string describe(std::string_view key, std::string_view reason);

  const nlohmann::json *object_;
  Findings *findings_;
  std::string path_;
  std::set<std::string, std::less<>> read_;
};

} // namespace llmc::models
