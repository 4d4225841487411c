// Decides what is in the pool at each moment, and adds the copies that put it there.
#pragma once

#include "compiler/Transforms/Placement/Streams.h"

#include <optional>

namespace llmc::placement {

/// Bytes of the store that come to the pool as one.
struct Block {
  int64_t storeOffset = 0, bytes = 0;
  std::optional<int64_t> keptAt; ///< Its place in the pool, if it never leaves.
  When when = When::Always;      ///< Of every task that uses it.
  bool startsAtZero = false;     ///< In a step's first pass, whatever the store holds.
  bool writesBack = true;
};

/// A step whose operands in the pool have no place yet. The `stay` of each holds a block's number,
/// and its `offset` counts from that block's start.
using Task = Step;

/// The steps are right in their order, and have no events. No task's blocks may exceed the pool.
Streams placeBlocks(const std::vector<Block> &blocks, std::vector<Task> tasks, const Plan &plan);

} // namespace llmc::placement
