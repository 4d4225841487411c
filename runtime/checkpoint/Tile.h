// Cuts a weight's recipe into rectangles that threads can fill in any order.
#pragma once

#include "runtime/artifact/Share.h"

#include <cstddef>

namespace llmc {

/// A tile is small enough to stay in a core's cache while it is converted.
inline constexpr int64_t kMaxTileElements = 1 << 16;

/// Consecutive rows and columns of a piece's source matrix, and where in host memory they go.
struct Tile {
  const WeightPiece *piece = nullptr; ///< Null for padding, which no source is asked for.
  int64_t firstRow = 0, rows = 0;
  int64_t firstColumn = 0, columns = 0;
  DataType type = DataType::F32; ///< Of the destination.
  std::byte *destination = nullptr;
  int64_t destinationStride = 0; ///< In bytes, from one row to the next.
  const Encoding *rounding =
      nullptr; ///< For the loader: the floats are those nearest in this encoding.
};

/// Cuts `whole`, which may be of any size, into tiles.
void appendTiles(const Tile &whole, std::vector<Tile> &tiles);

/// Appends the tiles that write elements [first, end) of the rank's matrix to `destination`.
void appendTiles(const Weight &weight, const MeshPlace &place, int64_t first, int64_t end,
                 std::byte *destination, std::vector<Tile> &tiles);

void fillWithZeros(const Tile &tile);

} // namespace llmc
