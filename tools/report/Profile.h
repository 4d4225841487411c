// `llmc bench --profile`: each dispatch's measured time beside the least that the device allows.
#pragma once

#include "runtime/base/Json.h"
#include "runtime/executor/Executor.h"
#include "runtime/report/Datasheet.h"

namespace llmc {

/// The lengths that attention meets, which a padded step's sizes do not tell.
struct ProfiledLengths {
  int64_t whole = 1;    ///< Of each prompt, or of each row of a train step.
  int64_t decoding = 1; ///< The mean over all decode steps.
};

/// For each phase that ran, the means of one step by layer and by kernel. It may have no phases.
struct Profile {
  nlohmann::ordered_json phases; ///< An unknown figure is NaN.
  bool isOfFirstStage = false;

  void addTo(nlohmann::ordered_json &figures) const;
  std::string format() const;
};

/// Calls `work` with the executor timing each command.
Result<Profile> profile(Executor &executor, const Roofline &roofline,
                        const ProfiledLengths &lengths, const std::function<Status()> &work);

} // namespace llmc
