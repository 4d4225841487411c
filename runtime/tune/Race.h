// Runs candidate routines against each other on one trial.
#pragma once

#include "runtime/tune/Trial.h"

namespace llmc {

/// The seconds that each routine takes, at its best over several turns, or nothing for one whose
/// results differ from the first's by more than rounding. The routines' code must be loaded. Each
/// gets about `secondsEach` of the device's time, unless a single run takes longer.
Result<std::vector<std::optional<double>>> race(Device &device, std::span<const Routine> routines,
                                                const Trial &trial, double secondsEach);

} // namespace llmc
