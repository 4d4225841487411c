// The machine that a compile is for.
#pragma once

#include "kernels/problems/TrainingKernelLibrary.h"
#include "runtime/base/Status.h"

namespace llmc {

struct Architecture {
  std::string name;          ///< As the artifact records it.
  int computeCapability = 0; ///< 0 for a CPU.

  bool isCuda() const { return computeCapability > 0; }
  bool hasDependentLaunch() const { return computeCapability >= 90; }
  std::string triple() const;
  std::unique_ptr<KernelLibrary> kernelLibrary() const;
  std::unique_ptr<TrainingKernelLibrary> trainingLibrary() const;

  /// "sm_NN", an x86-64 level, "generic", or "native" for the best level of this host.
  static Result<Architecture> parse(std::string_view name);
};

} // namespace llmc
