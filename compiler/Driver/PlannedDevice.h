// What the user and the datasheets say about the device that is planned for.
#pragma once

#include "compiler/Cost/Report/Scenario.h"
#include "compiler/Driver/Planning.h"
#include "compiler/Pipeline/Pipeline.h"

namespace llmc {

/// The GPU that is planned for when none is named.
inline constexpr std::string_view kDefaultDevice = "h100";

/// What --device-capacity or --device says, or else 0.
int64_t statedCapacity(const StatedDevice &device);

/// The stated limits, over those of the named device or else of the default GPU. Stating a peak
/// sets that GPU aside. Whatever this leaves open is unknown.
cost::DeviceLimits limitsOf(const StatedDevice &device, const CompileOptions &options);

/// Layouts are ranked by time, so here each rate that is unknown is one typical of the target.
cost::DeviceLimits limitsForRanking(const StatedDevice &device, const CompileOptions &options);

/// The memory that a compile's steps may fill: the budget, what is stated, or else what is free.
Result<int64_t> capacityFor(const Planning &planning, const CompileOptions &options);

} // namespace llmc
