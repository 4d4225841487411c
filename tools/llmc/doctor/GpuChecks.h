// Small models with seeded random weights, whose results on the GPU must be those on the CPU.
#pragma once

#include "tools/llmc/doctor/Workbench.h"

#include <span>

namespace llmc {

struct GpuCheck {
  std::string_view name;
  std::string_view config; ///< The model's config.json.
  std::string_view dataType;
  bool trains;
  /// On a log-probability or a loss, and relative on a gradient's norm.
  double tolerance;
};

std::span<const GpuCheck> gpuChecks();

/// Says how close the results came. Several may run at once.
Result<std::string> runGpuCheck(const GpuCheck &check, Deadline deadline);

} // namespace llmc
