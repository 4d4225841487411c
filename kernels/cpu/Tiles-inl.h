// The two register tiles that matmuls and attention are made of.
#if defined(LLMC_CPU_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LLMC_CPU_TILES_INL_H
#undef LLMC_CPU_TILES_INL_H
#else
#define LLMC_CPU_TILES_INL_H
#endif

#include "kernels/cpu/Vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

/// With AVX2, keeps later loads behind this sum. The compiler would hoist them, and then spill.
HWY_INLINE void finishFirst([[maybe_unused]] Floats &sum) {
#if HWY_TARGET == HWY_AVX2
  asm volatile("" : "+x"(sum.raw)::"memory");
#endif
}

inline constexpr int kDotColumns = 4;
/// The portable code takes fewer than it could, to stay small.
inline constexpr int kMaxDotRows = kHas32Registers ? 4 : kLanes == 8 ? 3 : 2;

/// Dot products of a few f32 rows with four stored ones. Lanes run along K, so the stored
/// rows are read once, as they lie.
template <typename Stored, int kRows>
class DotTile {
public:
  /// `inputs` is [kRows, roundUp(K, kSpan)] in span order. `stored` has `columns` rows of
  /// `sizeK`, `stride` apart. Writes four sums a row, repeating the last column if there are fewer.
  /// `ahead` fetches as many cache lines as are read.
  template <typename Fetcher>
  static HWY_INLINE void multiply(const float *inputs, const Stored *stored, int64_t stride,
                                  int64_t columns, int64_t sizeK, float *sums, int64_t sumStride,
                                  Fetcher ahead) {
    DotTile tile(inputs, roundUp(sizeK, kSpan));
    const Stored *starts[kDotColumns];
    for (int column = 0; column < kDotColumns; ++column)
      starts[column] = stored + std::min<int64_t>(column, columns - 1) * stride;

    constexpr int64_t kStep = std::max<int64_t>(kSpan, kCacheLine / sizeof(Stored));
    int64_t at = 0;
    for (; at + kStep <= sizeK; at += kStep) {
      ahead.fetch(kDotColumns * kStep * sizeof(Stored) / kCacheLine);
      HWY_UNROLL(4)
      for (int64_t span = 0; span < kStep; span += kSpan)
        tile.addSpans(starts, at + span, at + span);
    }
    HWY_UNROLL(1)
    for (; kStep > kSpan && at + kSpan <= sizeK; at += kSpan)
      tile.addSpans(starts, at, at);
    if (at < sizeK) {
      PaddedSpan<Stored> tails[kDotColumns];
      for (int column = 0; column < kDotColumns; ++column) {
        tails[column].fill(starts[column] + at, sizeK - at);
        starts[column] = tails[column].values;
      }
      tile.addSpans(starts, 0, at);
    }
    tile.write(sums, sumStride);
  }

  // The same in steps, for a caller that has no edges.

  HWY_INLINE DotTile(const float *inputs, int64_t stride) : inputs_(inputs), stride_(stride) {
    for (auto &row : sums_)
      for (Floats &sum : row)
        sum = splat(0);
  }

  HWY_INLINE void addSpans(const Stored *const *starts, int64_t storedAt, int64_t inputAt) {
    HWY_UNROLL(2)
    for (int half = 0; half < 2; ++half) {
      Floats inputs[kRows];
      HWY_UNROLL(4)
      for (int row = 0; row < kRows; ++row)
        inputs[row] = load(inputs_ + row * stride_ + inputAt + half * kLanes);
      HWY_UNROLL(4)
      for (int column = 0; column < kDotColumns; ++column) {
        const Floats widened = loadHalfSpan(starts[column] + storedAt, half);
        HWY_UNROLL(4)
        for (int row = 0; row < kRows; ++row)
          sums_[row][column] = hn::MulAdd(widened, inputs[row], sums_[row][column]);
        // There is no register to spare, so bf16 pairs are loaded again for the second half.
        HWY_UNROLL(4)
        for (int row = 0; kRows > 1 && row < kRows; ++row)
          finishFirst(sums_[row][column]);
      }
    }
  }

  HWY_INLINE void write(float *sums, int64_t sumStride) const {
    HWY_UNROLL(4)
    for (int row = 0; row < kRows; ++row)
      storeSums(sums_[row], sums + row * sumStride);
  }

private:
  /// Adds up four vectors at once: first within each block of four lanes, then the blocks.
  static HWY_INLINE void storeSums(const Floats *four, float *to) {
    const hn::FixedTag<uint64_t, kLanes / 2> pairs;
    const auto left = hn::BitCast(pairs, hn::Add(hn::InterleaveLower(kFloats, four[0], four[1]),
                                                 hn::InterleaveUpper(kFloats, four[0], four[1])));
    const auto right = hn::BitCast(pairs, hn::Add(hn::InterleaveLower(kFloats, four[2], four[3]),
                                                  hn::InterleaveUpper(kFloats, four[2], four[3])));
    storeSumOfBlocks<kLanes>(hn::Add(hn::BitCast(kFloats, hn::InterleaveLower(pairs, left, right)),
                                     hn::BitCast(kFloats, hn::InterleaveUpper(pairs, left, right))),
                             to);
  }

  template <size_t kWidth, typename Vector>
  static HWY_INLINE void storeSumOfBlocks(Vector blocks, float *to) {
    if constexpr (kWidth == 4) {
      hn::StoreU(blocks, hn::FixedTag<float, 4>(), to);
    } else {
      const hn::FixedTag<float, kWidth / 2> half;
      storeSumOfBlocks<kWidth / 2>(
          hn::Add(hn::LowerHalf(half, blocks), hn::UpperHalf(half, blocks)), to);
    }
  }

  const float *inputs_;
  int64_t stride_;
  Floats sums_[kRows][kDotColumns];
};

inline constexpr int kPanelVectors = kHas32Registers ? 4 : 2;
inline constexpr int64_t kPanelWidth = kPanelVectors * kLanes;

/// A sum of outer products, [kRows, kPanelWidth]. Lanes run across a panel, which is an f32 matrix
/// packed as [K, kPanelWidth]. Packing costs time, but then every instruction is an FMA.
/// A thin matmul takes fewer `kVectors`.
template <int kRows, int kVectors = kPanelVectors>
struct OuterTile {
  Floats sums[kRows][kVectors];

  HWY_INLINE void clear() {
    HWY_UNROLL(32)
    for (int index = 0; index < kRows * kVectors; ++index)
      sums[index / kVectors][index % kVectors] = splat(0);
  }

  HWY_INLINE void read(const float *from, int64_t stride) {
    HWY_UNROLL(16)
    for (int row = 0; row < kRows; ++row)
      for (int vector = 0; vector < kVectors; ++vector)
        sums[row][vector] = load(from + row * stride + vector * kLanes);
  }

  HWY_INLINE void write(float *to, int64_t stride) const {
    HWY_UNROLL(16)
    for (int row = 0; row < kRows; ++row)
      for (int vector = 0; vector < kVectors; ++vector)
        store(sums[row][vector], to + row * stride + vector * kLanes);
  }

  /// sums[row] += rows[row][at] * panelRow.
  HWY_INLINE void add(const float *const *rows, int64_t at, const float *panelRow) {
    Floats across[kVectors];
    for (int vector = 0; vector < kVectors; ++vector)
      across[vector] = load(panelRow + vector * kLanes);
    HWY_UNROLL(16)
    for (int row = 0; row < kRows; ++row) {
      const Floats factor = splat(rows[row][at]);
      for (int vector = 0; vector < kVectors; ++vector)
        sums[row][vector] = hn::MulAdd(factor, across[vector], sums[row][vector]);
    }
  }

  /// The same for an unrolled loop that has nothing else to keep its steps apart.
  HWY_INLINE void addInOrder(const float *const *rows, int64_t at, const float *panelRow) {
    add(rows, at, panelRow);
    HWY_UNROLL(32)
    for (int index = 0; index < kRows * kVectors; ++index)
      finishFirst(sums[index / kVectors][index % kVectors]);
  }
};

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
