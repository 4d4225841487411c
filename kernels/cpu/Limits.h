// Measures what the hardware allows, as the yardstick for the kernels.
#pragma once

#include "kernels/cpu/Workers.h"

#include <span>

namespace llmc::cpu {

/// Bytes a second: the best of several ways to read `memory`, which must have been written, start
/// on a page and be far larger than the caches.
double measureReadRate(std::span<const std::byte> memory, Workers &workers);

/// FLOP/s in f32, from multiply-adds on registers alone.
double measureFmaRate(Workers &workers);

/// FLOP/s by Workers::bf16, which must be set, on a tile in the first-level cache.
double measureBf16Rate(Workers &workers);

} // namespace llmc::cpu
