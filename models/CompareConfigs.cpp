#include "models/CompareConfigs.h"

#include "models/ReadConfig.h"
#include "runtime/base/FormatJson.h"

#include <set>

namespace llmc::models {
namespace {

/// Each key that is tried costs one reading of the config.
constexpr size_t kMostKeysTried = 64;
constexpr size_t kMostKeysNamed = 3;

Result<Json> readObject(std::string_view text) {
  LLMC_ASSIGN(Json config, parseJson(text));
  if (!config.is_object())
    return fail("expected a JSON object, found {}", config.type_name());
  config.erase("dtype");
  config.erase("torch_dtype");
  return config;
}

Result<Graph> mathsOf(const Json &config) {
  LLMC_ASSIGN(ParsedConfig parsed, parseConfig(formatJson(config)));
  parsed.decoder.regularizers = {};
  return graphOf(parsed.decoder);
}

std::string valueOf(const Json &config, const std::string &key) {
  return config.contains(key) ? formatJson(config[key]) : "";
}

std::set<std::string> differingKeys(const Json &original, const Json &other) {
  std::set<std::string> keys;
  for (const Json *config : {&original, &other})
    for (const auto &[key, value] : config->items())
      if (!isBookkeeping(key) && valueOf(original, key) != valueOf(other, key))
        keys.insert(key);
  return keys;
}

/// Those of the differing keys that cannot take their original values without changing `maths`,
/// which is that of `other`.
std::set<std::string> decisiveKeys(const Json &original, Json other, const Graph &maths) {
  std::set<std::string> keys = differingKeys(original, other);
  const auto restores = [&](const std::string &key) {
    Json trial = other;
    if (original.contains(key))
      trial[key] = original[key];
    else
      trial.erase(key);
    if (const Result<Graph> tried = mathsOf(trial); !tried.ok() || *tried != maths)
      return false;
    other = std::move(trial);
    return true;
  };
  // A setting's new spelling can go only once its old one is back.
  for (int round = 0; round < 2 && keys.size() <= kMostKeysTried; ++round)
    std::erase_if(keys, restores);
  return keys;
}

Status describe(const std::set<std::string> &keys, const Json &original, const Json &other) {
  const auto show = [](const Json &config, const std::string &key) {
    return config.contains(key) ? jsonExcerpt(config[key]) : "unset";
  };
  std::string text;
  size_t named = 0;
  for (const std::string &key : keys)
    if (named++ < kMostKeysNamed)
      text += fmt::format("{}{} is {} and was {}", text.empty() ? "" : ", ", jsonExcerpt(key),
                          show(other, key), show(original, key));
  if (named > kMostKeysNamed)
    text += fmt::format(", and {} more", named - kMostKeysNamed);
  return Status::failure(std::move(text));
}

} // namespace

Status checkSameMaths(std::string_view originalText, std::string_view otherText) {
  LLMC_ASSIGN(const Json original, readObject(originalText));
  LLMC_ASSIGN(Json other, readObject(otherText));
  // Without a family there are no defaults, and only what is stated asks for anything.
  if (!other.contains("model_type"))
    other.insert(original.begin(), original.end());

  const Result<Graph> wanted = mathsOf(original);
  if (!wanted.ok()) {
    std::set<std::string> keys = differingKeys(original, other);
    std::erase_if(keys, [&](const std::string &key) {
      return !original.contains(key) || !other.contains(key);
    });
    return keys.empty() ? Status() : describe(keys, original, other);
  }
  LLMC_ASSIGN(const Graph found, mathsOf(other));
  return found == *wanted ? Status()
                          : describe(decisiveKeys(original, other, found), original, other);
}

} // namespace llmc::models
