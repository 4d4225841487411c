// The block of linear attention that Qwen3-Next and Qwen3.5 have in most layers.
#pragma once

#include "models/Config.h"
#include "models/graph/Builder.h"

namespace llmc::models {

struct GatedDeltaNet {
  int64_t keyHeads = 0, valueHeads = 0, keySize = 0, valueSize = 0, taps = 0;
  Activation activation = Activation::Silu; ///< After the convolution.
  double epsilon = 0;                       ///< Of the output's norm.
  /// Two projections give all six inputs, key head by key head. Otherwise four do.
  bool interleavesInputs = false;

  /// Reads the five sizes.
  static GatedDeltaNet read(Config &config);

  Value apply(Builder &builder, const Value &input) const;
};

} // namespace llmc::models
