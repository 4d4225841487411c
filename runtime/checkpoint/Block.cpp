#include "runtime/checkpoint/Block.h"

namespace llmc {
namespace {

struct IndexRange {
  int64_t first, end;
};

/// The indices i < count for which `start + i * stride` lies in [low, high).
IndexRange indicesWithin(int64_t start, int64_t stride, int64_t count, int64_t low, int64_t high) {
  if (stride == 0)
    return {0, start >= low && start < high ? count : 0};
  const auto firstReaching = [&](int64_t bound) {
    return std::min(count, ceilDiv(std::max<int64_t>(bound - start, 0), stride));
  };
  return {firstReaching(low), firstReaching(high)};
}

/// How a piece's rows are placed, with groups that follow on from each other joined into one, so
/// that they are read together.
struct RowPattern {
  int64_t groups, rowsPerGroup, rowStride;
};

RowPattern patternOf(const WeightPiece &piece) {
  if (piece.groups > 1 && piece.sourceGroupStride == piece.rowsPerGroup) {
    if (piece.rowsPerGroup == 1)
      return {1, piece.groups, piece.groupStride};
    if (piece.groupStride == piece.rowsPerGroup * piece.rowStride)
      return {1, piece.groups * piece.rowsPerGroup, piece.rowStride};
  }
  return {piece.groups, piece.rowsPerGroup, piece.rowStride};
}

class BlockList {
public:
  BlockList(const Weight &weight, const MeshPlace &place, int64_t origin)
      : weight_(weight), place_(place), origin_(origin) {}

  /// Covers a rectangle of the weight.
  void add(IndexRange rows, IndexRange columns) {
    if (rows.first < rows.end && columns.first < columns.end)
      for (const WeightPiece &piece : weight_.pieces)
        if (place_.has(piece))
          addPiece(piece, rows, columns);
  }

  std::vector<Block> take() { return std::move(blocks_); }

private:
  void addPiece(const WeightPiece &piece, IndexRange rows, IndexRange columns) {
    const ShareMap rowMap(piece.rowShare, piece.sourceRows(), place_);
    const ShareMap columnMap(piece.columnShare, piece.sourceColumns(), place_);
    const RowPattern pattern = patternOf(piece);
    const int64_t groupReach = (pattern.rowsPerGroup - 1) * pattern.rowStride;
    const IndexRange groups = indicesWithin(piece.firstRow, piece.groupStride, pattern.groups,
                                            rows.first - groupReach, rows.end);
    for (int64_t group = groups.first; group < groups.end; ++group) {
      const int64_t start = piece.firstRow + group * piece.groupStride;
      const IndexRange taken =
          indicesWithin(start, pattern.rowStride, pattern.rowsPerGroup, rows.first, rows.end);
      if (taken.first == taken.end)
        continue;
      const int64_t row = start + taken.first * pattern.rowStride;
      addRuns({.piece = &piece,
               .firstRow = piece.firstSourceRow + group * piece.sourceGroupStride + taken.first,
               .rows = taken.end - taken.first,
               .firstColumn = piece.firstSourceColumn + columns.first,
               .columns = columns.end - columns.first,
               .offset = row * weight_.columns + columns.first - origin_,
               .stride = pattern.rowStride * weight_.columns},
              rowMap, columnMap);
    }
  }

  /// A rectangle of the rank's share may lie in the tensor as several.
  void addRuns(const Block &ofShare, const ShareMap &rowMap, const ShareMap &columnMap) {
    for (int64_t row = 0; row < ofShare.rows;) {
      const ShareMap::Run down = rowMap.runAt(ofShare.firstRow + row, ofShare.rows - row);
      for (int64_t column = 0; column < ofShare.columns;) {
        const ShareMap::Run across =
            columnMap.runAt(ofShare.firstColumn + column, ofShare.columns - column);
        blocks_.push_back({.piece = down.isPadding || across.isPadding ? nullptr : ofShare.piece,
                           .firstRow = down.first,
                           .rows = down.count,
                           .firstColumn = across.first,
                           .columns = across.count,
                           .offset = ofShare.offset + row * ofShare.stride + column,
                           .stride = ofShare.stride});
        column += across.count;
      }
      row += down.count;
    }
  }

  const Weight &weight_;
  const MeshPlace &place_;
  int64_t origin_;
  std::vector<Block> blocks_;
};

} // namespace

std::vector<Block> blocksOf(const Weight &weight, const MeshPlace &place, int64_t first,
                            int64_t end) {
  const int64_t width = weight.columns, top = first / width, bottom = end / width;
  BlockList list(weight, place, first);
  if (top == bottom) {
    list.add({top, top + 1}, {first % width, end % width});
    return list.take();
  }
  const int64_t firstWhole = ceilDiv(first, width);
  list.add({top, firstWhole}, {first % width, width});
  list.add({firstWhole, bottom}, {0, width});
  list.add({bottom, bottom + 1}, {0, end % width});
  return list.take();
}

} // namespace llmc
