// Matmuls of many rows by the processor's bf16 instructions. The rows are rounded and transposed
// once for all threads. The weights already lie in pairs along K, so they are only copied.
#include "kernels/cpu/Multiplication.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/Bf16Matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kTile = kBf16TileSize, kLineK = 2 * kLinePairs;
/// A strip of weights stays in the first-level cache, and a block's inputs and sums in the second.
constexpr int64_t kSlabK = 512, kMostRows = 256, kMostColumns = 256;
/// An odd number of cache lines, which spreads a tile over the cache's sets.
constexpr int64_t kSumStride = kMostRows + kLineFloats;
constexpr int64_t kStripPairs = kTile * kSlabK / 2, kSumFloats = kMostColumns * kSumStride;
static_assert(kStripPairs + kSumFloats + kLanes * kMostColumns <= kWorkspaceFloats);
static_assert(kLanes * kMaxBf16SizeK <= kWorkspaceFloats);

int64_t pairsOf(const Multiplication &work) { return roundUp(work.sizeK, kLineK) / 2; }

/// To the nearest bf16, and in a tie to the even one. Only the high half of a lane counts.
HWY_INLINE auto roundToBf16(Floats values) {
  const auto bits = hn::BitCast(kBits, values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kBits, 1));
  return hn::IfThenElse(hn::RebindMask(kBits, hn::IsNaN(values)), hn::Set(kBits, 0x7fc00000),
                        hn::Add(bits, hn::Add(odd, hn::Set(kBits, 0x7fff))));
}

/// Fills kLanes lanes of a panel, which is a Bf16Tile's inputs. The last row fills those past it.
void roundRows(const Multiplication &work, const NormArguments &norm, int64_t firstRow,
               Bf16Pair *lanes, float *workspace) {
  const int64_t pairs = pairsOf(work);
  const float *rows[kLanes];
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    float *const row = workspace + lane * 2 * pairs;
    const float *input = work.inputRow(std::min(firstRow + lane, work.rows - 1));
    if (norm.kind == NormArguments::kNone)
      std::copy_n(input, work.sizeK, row);
    else
      cpu::normalizeRow(norm, input, row, work.sizeK);
    std::fill(row + work.sizeK, row + 2 * pairs, 0.0F);
    for (int64_t pair = 0; pair < pairs; pair += kLanes) {
      const Floats low = load(row + 2 * pair), high = load(row + 2 * pair + kLanes);
      const auto firsts = hn::ShiftRight<16>(roundToBf16(hn::ConcatEven(kFloats, high, low)));
      const auto seconds =
          hn::And(roundToBf16(hn::ConcatOdd(kFloats, high, low)), hn::Set(kBits, 0xffff0000U));
      store(hn::BitCast(kFloats, hn::Or(firsts, seconds)), row + pair);
    }
    rows[lane] = row;
  }
  for (int64_t pair = 0; pair < pairs; pair += kLanes)
    transposeRows(rows, pair, kLanes, reinterpret_cast<float *>(lanes + pair * kTile), kTile);
}

/// Copies [columns, sizeK] weights as a Bf16Tile has them, filled up with zeros.
void copyStrip(const uint16_t *weights, int64_t stride, int64_t columns, int64_t sizeK,
               Bf16Pair *strip) {
  if (columns < kTile || sizeK % kLineK != 0)
    std::fill_n(strip, roundUp(sizeK, kLineK) / 2 * kTile, 0);
  for (int64_t column = 0; column < columns; ++column, weights += stride) {
    Bf16Pair *line = strip + column * kLinePairs;
    int64_t at = 0;
    for (; at + kLineK <= sizeK; at += kLineK, line += kTile * kLinePairs)
      std::memcpy(line, weights + at, kCacheLine);
    if (at < sizeK)
      std::memcpy(line, weights + at, (sizeK - at) * sizeof(uint16_t));
  }
}

/// `panels` starts with the block's first row. `sums` is [columns, kSumStride].
void multiplyBlock(const Multiplication &work, const Bf16Instructions &instructions,
                   const Block &block, const Bf16Pair *panels, Bf16Pair *strip, float *sums) {
  for (int64_t start = 0; start < work.sizeK; start += kSlabK) {
    const int64_t sizeK = std::min(kSlabK, work.sizeK - start);
    for (int64_t column = 0; column < block.columns; column += kTile) {
      const auto *weights = static_cast<const uint16_t *>(work.weight) +
                            (block.firstColumn + column) * work.sizeK + start;
      const int64_t columns = std::min(kTile, block.columns - column);
      copyStrip(weights, work.sizeK, columns, sizeK, strip);
      const bool isLast = column + columns == block.columns;
      PacedFetch nextStrip(weights + (isLast ? sizeK - column * work.sizeK : kTile * work.sizeK),
                           kTile, sizeK * sizeof(uint16_t), work.columnBytes(),
                           ceilDiv(block.rows, kTile));
      for (int64_t row = 0; row < block.rows; row += kTile) {
        nextStrip.step();
        instructions.multiply({strip, panels + row * pairsOf(work) + start / 2 * kTile,
                               roundUp(sizeK, kLineK) / 2, sums + column * kSumStride + row,
                               kSumStride, start > 0});
      }
    }
  }
}

void finishBlock(const Multiplication &work, const Block &block, const float *sums, float *turned) {
  for (int64_t row = 0; row < block.rows; row += kLanes) {
    for (int64_t column = 0; column < block.columns; column += kLanes) {
      const float *lines[kLanes];
      for (int64_t index = 0; index < kLanes; ++index)
        lines[index] = sums + (column + index) * kSumStride;
      transposeRows(lines, row, kLanes, turned + column, kMostColumns);
    }
    for (int64_t index = 0; index < std::min(kLanes, block.rows - row); ++index)
      work.finish(block.firstRow + row + index, block.firstColumn, block.columns,
                  turned + index * kMostColumns);
  }
}

/// For the rows that have just been rounded.
void multiplyRounded(const Multiplication &work, int64_t first, int64_t rows, Workers &workers) {
  constexpr int64_t kTasksPerThread = 4;
  const Bf16Option &option = workers.bf16;
  const int64_t parts = ceilDiv(rows, kMostRows), partRows = roundUp(ceilDiv(rows, parts), kTile);
  const int64_t wanted = ceilDiv(kTasksPerThread * workers.count(), parts);
  const int64_t width = std::min(roundUp(ceilDiv(work.columns, wanted), kTile), kMostColumns);
  workers.share(ceilDiv(work.columns, width) * parts, [&](Tasks &tasks) {
    float *const sums = tasks.workspace() + kStripPairs;
    option.instructions->start();
    while (const auto task = tasks.next()) {
      const int64_t row = *task % parts * partRows, column = *task / parts * width;
      const Block block{first + row, std::min(partRows, rows - row), column,
                        std::min(width, work.columns - column)};
      multiplyBlock(work, *option.instructions, block, option.roundedInputs + row * pairsOf(work),
                    reinterpret_cast<Bf16Pair *>(tasks.workspace()), sums);
      finishBlock(work, block, sums, sums + kSumFloats);
    }
    option.instructions->stop();
  });
}

} // namespace

void runInBf16(const Multiplication &work, const NormArguments &norm, Workers &workers) {
  const int64_t pairs = pairsOf(work), most = kRoundedInputPairs / pairs / kTile * kTile;
  for (int64_t first = 0; first < work.rows; first += most) {
    const int64_t rows = std::min(most, work.rows - first);
    // A task fills whole cache lines.
    workers.share(roundUp(rows, kTile) / kLinePairs, [&](Tasks &tasks) {
      while (const auto task = tasks.next())
        for (int64_t row = *task * kLinePairs; row < (*task + 1) * kLinePairs; row += kLanes)
          roundRows(work, norm, first + row,
                    workers.bf16.roundedInputs + row / kTile * kTile * pairs + row % kTile,
                    tasks.workspace());
    });
    multiplyRounded(work, first, rows, workers);
  }
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {

HWY_EXPORT(runInBf16);

void runInBf16(const Multiplication &work, const NormArguments &norm, Workers &workers) {
  HWY_DYNAMIC_DISPATCH(runInBf16)(work, norm, workers);
}

} // namespace llmc::cpu
#endif
