// The collectives of a step as the compiler predicts them, and as a run has counted them.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/collectives/CollectiveCall.h"

#include <nlohmann/json_fwd.hpp>

namespace llmc {

struct PredictedCollective {
  const CollectiveNote &note;
  const Command &command;
  Phase phase;
  int64_t bytes; ///< At the program's largest sizes.
};

/// Of the step that outlineLargestStep() describes, in order.
std::vector<PredictedCollective> predictCollectives(const Artifact &artifact);
nlohmann::ordered_json describeCollectives(const Artifact &artifact);

/// What one rank moved between two counts, for each kind and set of axes, divided by `steps`.
nlohmann::ordered_json describeTraffic(const Traffic &before, const Traffic &after,
                                       const Mesh &mesh, int64_t steps = 1);
/// Such as "130 collectives of 2.03 MiB in all", from the above.
std::string summarizeTraffic(const nlohmann::ordered_json &traffic);

} // namespace llmc
