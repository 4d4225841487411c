// `llmc bench` for an artifact that trains: times the step that `train` takes.
#pragma once

#include "tools/cli/Bench.h"

namespace llmc {

Status benchTraining(const BenchOptions &options, const Artifact &artifact);

} // namespace llmc
