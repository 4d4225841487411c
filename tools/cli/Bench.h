// `llmc bench`: times the path that `run` takes, beside the device's own read bandwidth.
#pragma once

#include "tools/cli/Loading.h"

namespace llmc {

struct BenchOptions {
  ModelOptions model;
  SettingFlags settings;
  int64_t batch = 0; ///< 0 is 1, or for a train step the greatest that the artifact allows.
  int64_t promptLength = 0, newTokens = 0; ///< 0 is 128, or less if the artifact allows less.
  int64_t requests = 0;                    ///< 0 is `batch`.
  int64_t shortestPrompt = 0;              ///< 0 gives every request the same lengths.
  bool json = false;
  bool profile = false;
};

Status bench(const BenchOptions &options);

/// `given`, with random weights if the artifact has no others.
ModelOptions benchedWeights(ModelOptions given, const Artifact &artifact);
int64_t peakResidentBytes();

} // namespace llmc
