// Rotary frequencies from a config's rope_theta, rope_scaling or rope_parameters.
#pragma once

#include "models/Config.h"
#include "models/Decoder.h"

namespace llmc::models {

/// What a family makes of those keys.
struct RopeRules {
  double theta = 10000;
  /// The default of partial_rotary_factor. None if the family rotates whole heads.
  std::optional<double> share;
  bool scalesAsLongRope = false;         ///< "su" and "yarn" are older names for longrope.
  std::vector<std::string_view> ownKeys; ///< Those of the scaling that the family reads itself.
};

/// Knows the kinds default, linear, llama3, yarn, proportional and longrope. Raises `maxPositions`
/// to the length that the scaling reaches.
Rope readRope(Config &config, int64_t headSize, const RopeRules &rules, int64_t &maxPositions);

/// The same for a family whose rope_parameters has an entry for each type of layer. Older files
/// have the theta of that type under `thetaKey`, and scale only the full layers.
Rope readRopeOfLayers(Config &config, bool slides, int64_t headSize, std::string_view thetaKey,
                      double defaultTheta, int64_t maxPositions);

} // namespace llmc::models
