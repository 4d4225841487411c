// The collectives of a step as the compiler predicts them, and as a run has counted them.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/device/Device.h"

#include <nlohmann/json_fwd.hpp>

namespace llmc {

struct PredictedCollective {
  CollectiveNote note;
  const Program &program;
  std::string scope;
  int32_t stream;
  int64_t bytes; ///< At the program's largest sizes.
};

/// Of the step that outlineLargestStep() describes, in order.
std::vector<PredictedCollective> predictCollectives(const Artifact &artifact);
nlohmann::ordered_json describeCollectives(const Artifact &artifact);

/// What this rank and those in its place on the other stages have moved so far. All must call it.
Traffic trafficOfAllStages(const Device &device);

/// What was moved between two counts, for each kind and set of axes, divided by `steps`.
nlohmann::ordered_json describeTraffic(const Traffic &before, const Traffic &after,
                                       const Mesh &mesh, int64_t steps = 1);
/// Such as "130 collectives of 2.03 MiB in all", from the above.
std::string summarizeTraffic(const nlohmann::ordered_json &traffic);

} // namespace llmc
