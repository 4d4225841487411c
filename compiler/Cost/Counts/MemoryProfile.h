// The device memory that a program has in use as it goes.
#pragma once

#include "dialects/Exec/Exec.h"

namespace llmc {

/// The most bytes that are between their first and last use, during each of at most 64 equal runs
/// of the program's dispatches, in its largest step.
struct MemoryProfile {
  std::vector<int64_t> arena;
  std::vector<int64_t> pool; ///< Without what the pool keeps between steps.
};

/// The program needs its buckets.
MemoryProfile profileMemory(exec::ProgramOp program);

/// Null if that use keeps all its model data on the device.
exec::OffloadOp findOffload(mlir::ModuleOp module, bool training);

} // namespace llmc
