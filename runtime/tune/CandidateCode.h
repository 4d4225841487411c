// Compiles and loads the kernels of candidate plans.
#pragma once

#include "runtime/tune/Trial.h"

#include <map>

namespace llmc {

/// A plan, and the sizes at which it will run.
struct CandidatePlan {
  RoutinePlan plan;
  std::vector<TrialSize> sizes;
};

/// Compiles each source once, and only those that a candidate will launch.
class CandidateCode {
public:
  CandidateCode(Device &device, int computeCapability)
      : device_(device), computeCapability_(computeCapability) {}

  /// On all cores.
  void compile(std::span<const CandidatePlan> candidates);
  /// Their routines, which can run until the next call.
  Result<std::vector<Routine>> load(std::span<const CandidatePlan> candidates);

private:
  Device &device_;
  int computeCapability_;
  std::map<std::string, Result<CodeModule>> bySource_;
};

} // namespace llmc
