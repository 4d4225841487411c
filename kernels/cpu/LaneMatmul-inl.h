// Matmuls of one to three vectors of rows. Each row has a lane and each weight is broadcast, so
// the weights need widening but no transposing, and no sum runs across lanes.
#if defined(LLMC_CPU_LANE_MATMUL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LLMC_CPU_LANE_MATMUL_INL_H
#undef LLMC_CPU_LANE_MATMUL_INL_H
#else
#define LLMC_CPU_LANE_MATMUL_INL_H
#endif

#include "kernels/cpu/Multiplication.h"
#include "kernels/cpu/Tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

inline constexpr int kMaxRowVectors = 3;

/// Some columns of a weight against inputs that are [roundUp(K, kSpan), kVectors * kLanes], in
/// span order along K.
template <typename Stored, int kVectors>
class LaneTile {
public:
  static constexpr int kColumns = (kVectors == 1 ? 8 : 4) * (kHas32Registers ? 2 : 1);
  static constexpr int64_t kWidth = kVectors * kLanes;

  /// Writes [kColumns, kWidth] sums, of which the first `columns` count.
  static HWY_NOINLINE void multiply(const float *inputs, const Stored *weight, int64_t columns,
                                    int64_t sizeK, float *sums) {
    alignas(kCacheLine) float spans[kColumns * kSpan] = {};
    OuterTile<kColumns, kVectors> tile;
    tile.clear();
    const int64_t rowBytes = sizeK * sizeof(Stored);
    for (int64_t at = 0; at < sizeK; at += kSpan, inputs += kSpan * kWidth) {
      if (HWY_LIKELY(columns >= kColumns && at + kSpan <= sizeK))
        widenWhole(weight + at, sizeK, spans);
      else
        widenPart(weight + at, sizeK, columns, sizeK - at, spans);

      // Past their ends, the columns' fetches go on with the next tile's.
      const int64_t ahead = at * sizeof(Stored) + kFetchBytes;
      const int64_t offset = ahead < rowBytes ? ahead : ahead + (kColumns - 1) * rowBytes;
      addSpans(tile, inputs, spans, reinterpret_cast<uintptr_t>(weight) + offset, rowBytes);
    }
    tile.write(sums, kWidth);
  }

private:
  static constexpr int64_t kFetchBytes = 512;

  static HWY_INLINE void widenWhole(const Stored *from, int64_t stride, float *spans) {
    HWY_UNROLL(16)
    for (int column = 0; column < kColumns; ++column, from += stride)
      for (int half = 0; half < 2; ++half)
        store(loadHalfSpan(from, half), spans + column * kSpan + half * kLanes);
  }

  static HWY_INLINE void widenPart(const Stored *from, int64_t stride, int64_t columns,
                                   int64_t count, float *spans) {
    for (int64_t column = 0; column < std::min<int64_t>(columns, kColumns); ++column) {
      PaddedSpan<Stored> padded;
      HWY_UNROLL(1) // A call of memcpy would have the sums spilled.
      for (int64_t at = 0; at < kSpan; ++at)
        padded.values[at] = at < count ? from[column * stride + at] : Stored{};
      for (int half = 0; half < 2; ++half)
        store(loadHalfSpan(padded.values, half), spans + column * kSpan + half * kLanes);
    }
  }

  /// Fetches a later span of each column on the way, since all at once would stall.
  static HWY_INLINE void addSpans(OuterTile<kColumns, kVectors> &tile, const float *inputs,
                                  const float *spans, uintptr_t later, int64_t stride) {
    constexpr int64_t kStepsPerColumn = kSpan / kColumns;
    HWY_UNROLL(1)
    for (const float *end = spans + kSpan; spans < end; spans += kStepsPerColumn) {
      // Hides the pointer's origin: with an index register, Intel splits each FMA from its load.
      asm("" : "+r"(spans));
      const float *columns[kColumns];
      HWY_UNROLL(16)
      for (int column = 0; column < kColumns; ++column)
        columns[column] = spans + column * kSpan;
      Prefetcher(reinterpret_cast<const void *>(later))
          .fetch(ceilDiv(kSpan * sizeof(Stored), kCacheLine));
      later += stride;
      HWY_UNROLL(4)
      for (int64_t step = 0; step < kStepsPerColumn; ++step, inputs += kWidth)
        tile.add(columns, step, inputs);
    }
  }
};

/// For at most kBlockColumns columns. `sums` is [whole vectors of rows, kBlockColumns].
template <typename Stored>
HWY_INLINE void multiplyInLanes(const Multiplication &work, const Stored *weight, int64_t columns,
                                const float *inputs, float *sums) {
  alignas(kCacheLine) float turned[kBlockColumns * kMaxRowVectors * kLanes];
  const int64_t width = roundUp(work.rows, kLanes);
  withConstant<kMaxRowVectors>(width / kLanes, [&](auto vectors) {
    using Tile = LaneTile<Stored, vectors()>;
    for (int64_t column = 0; column < columns; column += Tile::kColumns)
      Tile::multiply(inputs, weight + column * work.sizeK, columns - column, work.sizeK,
                     turned + column * width);
  });
  for (int64_t column = 0; column < columns; column += kLanes) {
    const float *lines[kLanes];
    for (int64_t index = 0; index < kLanes; ++index)
      lines[index] = turned + std::min(column + index, columns - 1) * width;
    for (int64_t row = 0; row < width; row += kLanes)
      transposeRows(lines, row, kLanes, sums + row * kBlockColumns + column, kBlockColumns);
  }
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
