// When to ask a hub again, by huggingface_hub's rules.
#pragma once

#include "compiler/Import/Source/Http.h"

#include <chrono>

namespace llmc {

inline constexpr int kMaxRetries = 5;

/// Whether a request that got this status may succeed later.
bool mayPass(long status);

/// How long the server asks us to stay away, in its Retry-After or RateLimit header.
std::optional<std::chrono::seconds> requestedWait(const HttpResponse &response);

/// The wait when the server asks for none: 1, 2, 4, 8 and 8 seconds. `retry` counts from 0.
std::chrono::seconds backoff(int retry);

} // namespace llmc
