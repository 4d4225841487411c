// Rotary frequencies from a config's rope_theta, rope_scaling or rope_parameters.
#pragma once

#include "models/Config.h"
#include "models/Decoder.h"

namespace llmc::models {

/// Knows the kinds default, linear, llama3 and yarn. Sets the decoder's `rope`, and raises its
/// `maxPositions` to the length that the scaling reaches.
void readRope(Config &config, int64_t headSize, double defaultTheta, Decoder &decoder);

} // namespace llmc::models
