// The tokens that a request's settings forbid it to pick next, as transformers' processors do.
#pragma once

#include "runtime/decode/GenerationSettings.h"

#include <span>

namespace llmc {

/// Whether the settings can forbid any token.
bool bansTokens(const GenerationSettings &settings);
/// Whether what they forbid depends on the last pick, which the host must then wait for.
bool bansFollowPicks(const GenerationSettings &settings);

/// Fills `bans` for the token that follows `length` others, in any order and perhaps with repeats.
/// `tokens` may lack the last of those unless the bans follow picks.
void listBans(const GenerationSettings &settings, std::span<const int32_t> tokens, int64_t length,
              int64_t promptLength, std::vector<int32_t> &bans);

} // namespace llmc
