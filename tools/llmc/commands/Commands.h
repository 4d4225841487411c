// The commands that need the compiler. This header includes no MLIR, so flag parsing builds
// quickly.
#pragma once

#include "compiler/Driver/Planning.h"

#include <cstdint>
#include <vector>

namespace llmc {

bool namesArtifact(const std::string &input);

struct ImportCommand {
  std::string source;
  std::string output; ///< Empty for stdout.
  bool configOnly = false;

  Status run() const;
};

// Below, an empty string or a zero stands for a flag that was not given.

struct CompileCommand {
  std::string input, output;
  std::string target, architecture, dataType;
  std::string quantize, cacheCodes, tuningFile;
  std::string weights;
  bool randomWeights = false;
  int64_t maxBatch = 0, maxSequenceLength = 0, prefillChunk = 0;
  std::optional<int64_t> bucketSize;
  std::vector<int64_t> lengthBuckets;
  std::string bucketsFrom, templateFile;
  int64_t maxBuckets = 8;
  bool noRopeFusion = false, noBiasActivationFusion = false, noProjectionMerging = false;
  bool noResidualNormFusion = false, noFusion = false, noTunedMatmuls = false;
  std::string train, recompute;
  int64_t loraRank = 0, adapters = 0;
  std::vector<std::string> loraTargets;
  double loraDropout = 0;
  bool noDropout = false;
  StatedDevice device; ///< Only `flops` and `plan` have flags for its rates.
  std::string placement, offloadedUpdate;
  int64_t budgetBytes = 0; ///< --device-memory sets this or the next.
  double budgetPercent = 0;
  double linkGigabytesPerSecond = 0, hostGigabytesPerSecond = 0;
  std::string mesh, layout;
  std::string compileTo, reproducer;
  std::vector<std::string> flags; ///< As the artifact will carry them.

  bool recomputes() const { return recompute == "full" || recompute == "auto"; }
  bool steersUpdate() const {
    return offloadedUpdate == "host" || offloadedUpdate == "device" || hostGigabytesPerSecond > 0;
  }

  Status run() const;
  /// Gives the path of the artifact in the cache, and compiles only if that lacks it.
  Result<std::string> runCached() const;
};

struct FlopsCommand {
  CompileCommand compile; ///< Its output is the report's file, or empty for stdout.
  std::string phase, attention = "causal", format;
  int64_t batch = 0, length = 0, devices = 0;
  double stepSeconds = 0, efficiency = 0;

  Status run() const;
};

struct PlanCommand {
  FlopsCommand question; ///< The flags of its compile are those that were given, as "--name=value".
  double tokens = 0;
  int64_t hostBytes = 0;

  Status run() const;
};

} // namespace llmc
