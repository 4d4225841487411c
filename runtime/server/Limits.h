// What a client may ask of the server. docs/serving.md lists them.
#pragma once

#include <chrono>
#include <cstdint>

namespace llmc::server {

inline constexpr size_t kMaxHeaderBytes = 16 << 10, kMaxBodyBytes = 8 << 20;
/// Of all the large bodies that are being read, and of all that are being parsed.
inline constexpr size_t kMaxBufferedBytes = 256 << 20, kSmallBodyBytes = 64 << 10;
inline constexpr size_t kMaxConnections = 1024;
/// For a client to send its headers, for it to send its body, and for it to take each write.
inline constexpr std::chrono::seconds kClientTimeout{30};
inline constexpr int64_t kMaxChoices = 256; ///< `n` times the prompts.
/// Of the prompts of one call, under `echo`.
inline constexpr int64_t kMaxEchoedLogprobs = 1 << 22;
inline constexpr size_t kMaxStops = 16, kMaxStopBytes = 1024;

} // namespace llmc::server
