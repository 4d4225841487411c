#include "runtime/checkpoint/codes/CodeReader.h"

#include "runtime/checkpoint/Convert.h"
#include "runtime/checkpoint/codes/CodedMatrix.h"
#include "runtime/checkpoint/codes/ScaleCache.h"

namespace llmc {
namespace {

/// A mesh may have cut the stored groups into smaller ones.
bool canHold(const Encoding &held, Encoding stored) {
  if (stored.grouping.columns % held.grouping.columns != 0)
    return false;
  stored.grouping.columns = held.grouping.columns;
  return stored == held;
}

} // namespace

Result<int64_t> CodeReader::readStored(const Weight &weight, const Block &block,
                                       const Origin &origin) {
  const StoredTensor &tensor = *origin.tensor;
  if (origin.isChanged)
    return fail("the adapter cannot be merged into {}, which is stored quantized; write a float "
                "checkpoint with `llmc merge`, and run that",
                tensor.name);
  const CodedMatrix *codes = tensor.codes.get();
  if (!codes || !canHold(weight.encoding(), codes->encoding) ||
      tensor.isTransposed != block.piece->transposed ||
      (!codes->order.empty() && block.piece->reading != Reading::Sorted))
    return fail("{}: {} is stored as {}, but the model was compiled for {}; compile it again from "
                "these weights",
                tensor.file->path().string(), tensor.name,
                codes ? nameOf(codes->encoding) : tensor.typeName, nameOf(weight.encoding()));
  LLMC_TRY(codes->read({block.firstRow, block.rows, block.firstColumn, block.columns}, part_));
  return block.firstColumn;
}

/// Rounds whole groups of the tensor, so that a mesh does not change the model.
Result<int64_t> CodeReader::round(const Encoding &encoding, const Block &block,
                                  const StoredTensor *tensor) {
  const int64_t group = encoding.grouping.columns, first = block.firstColumn / group * group;
  const int64_t columns = roundUp(block.firstColumn + block.columns, group) - first;
  floats_.resize(block.rows * columns);
  std::vector<Tile> tiles;
  appendTiles({.piece = block.piece,
               .firstRow = block.firstRow,
               .rows = block.rows,
               .firstColumn = first,
               .columns = columns,
               .destination = reinterpret_cast<std::byte *>(floats_.data()),
               .destinationStride = columns * byteSize(DataType::F32)},
              tiles);
  for (const Tile &tile : tiles)
    LLMC_TRY(source_.fill(tile, scratch_));

  part_.resize(block.rows, columns);
  const int64_t groupsInRow = columns / group;
  scales_.resize(block.rows * groupsInRow);
  const bool searches = isSearched(encoding);
  if (searches && tensor) {
    ScaleCache cache(*tensor, encoding);
    const int64_t width = block.piece->sourceColumns(), rows = columns == width ? block.rows : 1;
    for (int64_t row = 0; row < block.rows; row += rows)
      cache.find(((block.firstRow + row) * width + first) / group, &floats_[row * columns],
                 std::span(scales_).subspan(row * groupsInRow, rows * groupsInRow));
  }
  for (int64_t index = 0; index < std::ssize(scales_); ++index) {
    const float *values = &floats_[index * group];
    uint8_t *codes = part_.codesAt(0, index * group);
    RunScale *runs = part_.runsAt(0, index * group);
    // Made-up weights are not worth a search.
    if (searches)
      roundToScales(encoding,
                    tensor ? scales_[index] : searchScales(encoding, values, /*isQuick=*/true),
                    values, codes, runs);
    else
      roundToLargest(encoding, values, codes, runs);
  }
  return first;
}

Status CodeReader::fill(const Tile &tile) {
  const Block block{tile.piece, tile.firstRow, tile.rows, tile.firstColumn, tile.columns};
  LLMC_ASSIGN(const int64_t first,
              round(*tile.rounding, block, source_.originOf(*tile.piece).tensor));
  for (int64_t row = 0; row < tile.rows; ++row) {
    dequantizeRow(*tile.rounding, part_, row, floats_.data());
    LLMC_TRY(convertWeights(tile.piece->tensor, DataType::F32, &floats_[tile.firstColumn - first],
                            tile.type, tile.destination + row * tile.destinationStride,
                            tile.columns));
  }
  return {};
}

Result<const Codes *> CodeReader::read(const Weight &weight, int64_t firstRow, int64_t endRow) {
  const int64_t width = weight.columns;
  rows_.resize(endRow - firstRow, width);
  for (const Block &block : blocksOf(weight, place_, firstRow * width, endRow * width)) {
    int64_t firstRead = block.firstColumn;
    if (block.piece) {
      const Origin origin = source_.originOf(*block.piece);
      const bool isRounded = weight.rounding.isGrouped();
      LLMC_ASSIGN(firstRead, origin.tensor && !isRounded
                                 ? readStored(weight, block, origin)
                                 : round(isRounded ? weight.rounding : weight.encoding(), block,
                                         origin.tensor));
    } else {
      part_.resize(block.rows, block.columns);
      std::ranges::fill(part_.codes, 0);
      std::ranges::fill(part_.runs, RunScale());
    }
    copyCodes(part_, {0, block.rows, block.firstColumn - firstRead, block.columns}, rows_,
              block.offset / width, block.offset % width, block.stride / width);
  }
  return &rows_;
}

} // namespace llmc
