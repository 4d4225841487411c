#include "runtime/checkpoint/Tile.h"

#include "runtime/checkpoint/Block.h"

#include <cstring>

namespace llmc {
namespace {

/// Columns of a transposed source are rows of the file. Taking few of them keeps the reads long,
/// and this many still fill a line of the cache in each row of the destination.
constexpr int64_t kTransposedTileColumns = 32;

} // namespace

void appendTiles(const Tile &whole, std::vector<Tile> &tiles) {
  const int64_t widest = whole.piece && whole.piece->transposed
                             ? std::max(kTransposedTileColumns, kMaxTileElements / whole.rows)
                             : kMaxTileElements;
  const int64_t columns = std::min(whole.columns, widest);
  const int64_t rows = kMaxTileElements / columns;
  for (int64_t row = 0; row < whole.rows; row += rows)
    for (int64_t column = 0; column < whole.columns; column += columns) {
      Tile &tile = tiles.emplace_back(whole);
      tile.firstRow += row;
      tile.rows = std::min(rows, whole.rows - row);
      tile.firstColumn += column;
      tile.columns = std::min(columns, whole.columns - column);
      tile.destination += row * whole.destinationStride + column * byteSize(whole.type);
    }
}

void appendTiles(const Weight &weight, const MeshPlace &place, int64_t first, int64_t end,
                 std::byte *destination, std::vector<Tile> &tiles) {
  const int64_t size = byteSize(weight.type);
  for (const Block &block : blocksOf(weight, place, first, end))
    appendTiles({.piece = block.piece,
                 .firstRow = block.firstRow,
                 .rows = block.rows,
                 .firstColumn = block.firstColumn,
                 .columns = block.columns,
                 .type = weight.type,
                 .destination = destination + block.offset * size,
                 .destinationStride = block.stride * size,
                 .rounding = weight.rounding.isGrouped() ? &weight.rounding : nullptr},
                tiles);
}

void fillWithZeros(const Tile &tile) {
  for (int64_t row = 0; row < tile.rows; ++row)
    std::memset(tile.destination + row * tile.destinationStride, 0,
                tile.columns * byteSize(tile.type));
}

} // namespace llmc
