#include "runtime/decode/TokenBans.h"

#include <algorithm>

namespace llmc {
namespace {

bool endsWith(std::span<const int32_t> tokens, std::span<const int32_t> end) {
  return end.size() <= tokens.size() && std::ranges::equal(tokens.last(end.size()), end);
}

} // namespace

bool bansTokens(const GenerationSettings &settings) {
  return (settings.minNewTokens.value_or(settings.minLength) > 0 && !settings.eosTokens.empty()) ||
         !settings.suppressedTokens.empty() || !settings.suppressedFirstTokens.empty() ||
         !settings.badWords.empty() || settings.noRepeatNgramSize > 0;
}

bool bansFollowPicks(const GenerationSettings &settings) {
  return settings.noRepeatNgramSize > 0 ||
         std::ranges::any_of(settings.badWords, [](const auto &word) { return word.size() > 1; });
}

void listBans(const GenerationSettings &settings, std::span<const int32_t> tokens, int64_t length,
              int64_t promptLength, std::vector<int32_t> &bans) {
  const auto ban = [&](const std::vector<int32_t> &some) {
    bans.insert(bans.end(), some.begin(), some.end());
  };
  bans = settings.suppressedTokens;
  if (length == promptLength)
    ban(settings.suppressedFirstTokens);
  if (length < (settings.minNewTokens ? promptLength + *settings.minNewTokens : settings.minLength))
    ban(settings.eosTokens);

  for (const std::span<const int32_t> word : settings.badWords) {
    // An EOS alone is never a bad word.
    const bool isEos = word.size() == 1 && std::ranges::count(settings.eosTokens, word[0]) > 0;
    if (!isEos && endsWith(tokens, word.first(word.size() - 1)))
      bans.push_back(word.back());
  }
  if (const size_t size = settings.noRepeatNgramSize; size > 0)
    for (size_t last = size - 1; last < tokens.size(); ++last)
      if (endsWith(tokens.first(last), tokens.last(size - 1)))
        bans.push_back(tokens[last]);
}

} // namespace llmc
