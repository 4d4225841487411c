// The router of DeepSeek-V3, which GLM-4 has too.
#pragma once

#include "models/Config.h"
#include "models/graph/Blocks.h"

namespace llmc::models {

/// Scores each expert by a sigmoid. A stored bias balances the choice, but is no part of the
/// weights.
struct GroupedRouter {
  /// Experts are chosen only within the `keptGroups` whose two best have the greatest sum.
  int64_t groups = 1, keptGroups = 1;
  double scale = 1; ///< Of the weights.

  static GroupedRouter read(Config &config, const Experts &experts, GroupedRouter defaults);
  Routing choose(Builder &builder, const Experts &experts, const Value &input) const;
};

} // namespace llmc::models
