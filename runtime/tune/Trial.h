// A problem at one size, with made-up operands on the device.
#pragma once

#include "kernels/tuning/ProblemText.h"
#include "runtime/tune/DeviceArrays.h"

namespace llmc {

struct TrialSize {
  SymbolValues values;
  bool decoding = false;
};

/// The sizes by which to judge a choice: both ends of its rows, as far as the problem has them.
std::vector<TrialSize> sizesFor(const Choice &choice, const OpenProblem &problem);

/// Gives a parsed problem its limits, and an epilogue that stores its sums.
void prepareForTrials(OpenProblem &problem, int64_t maxRows, int64_t maxSequences);

struct Trial {
  TrialSize size;
  /// One list of operands for each copy of the weight or cache. In a model, other layers push
  /// those out of the device's caches between uses; here the copies do.
  std::vector<std::vector<DeviceAddress>> operands;
  DeviceAddress output = 0;
  int64_t outputElements = 0;
  DataType outputType = DataType::F32;
  bool roundsToSixteenBits = false; ///< Anywhere between its input and its output.
};

/// The copies take about `streamedBytes` in all, unless one is larger.
Result<Trial> makeTrial(const OpenProblem &problem, const TrialSize &size,
                        const KernelLibrary &library, int64_t streamedBytes, DeviceArrays &arrays);

} // namespace llmc
