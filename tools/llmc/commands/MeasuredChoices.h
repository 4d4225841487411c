// What `llmc compile` takes from `llmc tune`, and what it says about that.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/artifact/TuningFile.h"

namespace llmc {

/// `flag` is the value of --tuning. A fault in the cache's file is only a warning.
Result<std::vector<TuningRecord>> loadMeasuredChoices(const std::string &flag);

/// Says how many of the artifact's problems took measured choices, or why none did.
void noteMeasuredChoices(const std::string &flag, const std::vector<TuningRecord> &records,
                         const Artifact &artifact);

} // namespace llmc
