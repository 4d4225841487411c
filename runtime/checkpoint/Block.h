// Resolves a weight's recipe for one rank: which rectangles of stored tensors lie where in it.
// Loading copies them one way, and saving the other.
#pragma once

#include "runtime/artifact/Share.h"

namespace llmc {

/// Consecutive rows and columns of a piece's whole source matrix.
struct Block {
  const WeightPiece *piece = nullptr; ///< Null for padding, which is zero.
  int64_t firstRow = 0, rows = 0;
  int64_t firstColumn = 0, columns = 0;
  int64_t offset = 0; ///< Of its first element in the weight,
  int64_t stride = 0; ///< and from one of its rows to the next there.
};

/// The blocks that cover elements [first, end) of the rank's matrix exactly once. Their offsets
/// count from `first`.
std::vector<Block> blocksOf(const Weight &weight, const MeshPlace &place, int64_t first,
                            int64_t end);

} // namespace llmc
