// Matmuls of few rows, and the norm that may come before any matmul.
#include "kernels/cpu/InstructionSet.h"
#include "kernels/cpu/Multiplication.h"
#include "kernels/cpu/Workers.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/StreamedMatmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/LaneMatmul-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {
namespace {

/// Beyond this, packing the weights costs less than widening them again for each tile of rows.
constexpr int64_t kMaxRowsInPasses = kLanes > 4 ? 24 : 12;
constexpr int64_t kMaxStreamedRows = std::max(kMaxRowsInPasses, kMaxRowVectors *kLanes);

/// Fetches a tile's columns, `stride` bytes apart, into the first-level cache. With AVX-512 it also
/// asks `farther` bytes on, so that each line is asked for twice, as a RepeatedFetch does.
class ColumnFetcher {
public:
  ColumnFetcher(const void *start, int64_t offset, int64_t stride, int64_t farther = 0)
      : next_(reinterpret_cast<uintptr_t>(start) + offset), stride_(stride), farther_(farther) {}

  HWY_INLINE void fetch(int64_t lines) {
    for (; lines > 0; lines -= kDotColumns, next_ += kCacheLine)
      for (int column = 0; column < kDotColumns; ++column) {
        __builtin_prefetch(reinterpret_cast<const void *>(next_ + column * stride_));
        if constexpr (kHas32Registers)
          __builtin_prefetch(reinterpret_cast<const void *>(next_ + farther_ + column * stride_));
      }
  }

private:
  uintptr_t next_;
  int64_t stride_, farther_;
};

/// A tile takes a column from each quarter of the block. That makes four distant streams, which a
/// core reads a tenth faster than one. Those of the block that follows are started in time.
template <int kRows, typename Stored>
HWY_NOINLINE void multiplyInOnePass(const Multiplication &work, const Stored *weight,
                                    int64_t columns, int64_t nextColumns, const float *inputs,
                                    float *sums) {
  constexpr int64_t kFetchBytes = kHas32Registers ? 768 : 384;
  const int64_t farther = currentInstructionSet().isTunedForZen ? 1280 : 0;
  const Stored *nextBlock = weight + columns * work.sizeK;
  const int64_t sizeK = work.sizeK, quarter = ceilDiv(columns, kDotColumns);
  for (int64_t column = 0; column < quarter; ++column, weight += sizeK) {
    if (column + 1 == quarter)
      ColumnFetcher(nextBlock, 0, ceilDiv(nextColumns, kDotColumns) * sizeK * sizeof(Stored))
          .fetch(kDotColumns * kFetchBytes / kCacheLine);
    float four[kRows][kDotColumns];
    int64_t count = kDotColumns;
    while (column + (count - 1) * quarter >= columns)
      --count;
    DotTile<Stored, kRows>::multiply(
        inputs, weight, quarter * sizeK, count, sizeK, four[0], kDotColumns,
        ColumnFetcher(weight, kFetchBytes, quarter * sizeK * sizeof(Stored), farther));
    for (int row = 0; row < kRows; ++row)
      for (int part = 0; part < kDotColumns; ++part)
        sums[row * kBlockColumns + part * quarter + column] = four[row][part];
  }
}

template <typename Stored>
HWY_NOINLINE void multiplyInPasses(const Multiplication &work, const Stored *weight,
                                   int64_t columns, const float *inputs, float *sums) {
  constexpr int64_t kFetchBytes = 4096;
  const int64_t sizeK = work.sizeK, stride = roundUp(sizeK, kSpan);
  const int64_t tileBytes = kDotColumns * sizeK * sizeof(Stored);
  // Each pass over a tile's weights fetches its part of the next's, so that memory never idles.
  const int64_t passes = ceilDiv(work.rows, kMaxDotRows), leastRows = work.rows / passes;
  const int64_t longerPasses = work.rows % passes;
  const int64_t passBytes = tileBytes / passes, fetchStep = ceilDiv(kCacheLine, passes);
  for (int64_t column = 0; column < columns; column += kDotColumns) {
    const Stored *stored = weight + column * sizeK;
    for (int64_t pass = 0; pass < passes; ++pass) {
      const int64_t row = pass * leastRows + std::min(pass, longerPasses);
      const Prefetcher ahead(stored, tileBytes + kFetchBytes + pass * passBytes, fetchStep);
      withConstant<kMaxDotRows>(leastRows + (pass < longerPasses ? 1 : 0), [&](auto rows) {
        DotTile<Stored, rows()>::multiply(inputs + row * stride, stored, sizeK, columns - column,
                                          sizeK, sums + row * kBlockColumns + column, kBlockColumns,
                                          ahead);
      });
    }
  }
}

/// Blocks are as even as whole steps allow.
int64_t firstBlockOf(int64_t columns) {
  return std::min(roundUp(ceilDiv(columns, ceilDiv(columns, kBlockColumns)), kColumnStep), columns);
}

/// Other methods win if more lanes are empty. The workspace also holds a vector of unturned rows.
bool suitsLanes(const Multiplication &work) {
  const int64_t width = roundUp(work.rows, kLanes);
  if (kLanes == 8 && (width == kLanes || width > work.rows))
    return false; // AVX2's passes beat all but two or three full vectors.
  return width <= kMaxRowVectors * kLanes &&
         width - work.rows <= (width == kLanes ? kLanes / 8 : kLanes / 2) &&
         (width + kLanes) * roundUp(work.sizeK, kSpan) <= kWorkspaceFloats;
}

} // namespace

void normalizeRow(const NormArguments &norm, const float *input, float *output, int64_t sizeK) {
  const bool centered = norm.kind == NormArguments::kLayer;
  float mean = 0;
  if (centered) {
    Floats sum = splat(0);
    for (int64_t at = 0; at < sizeK; at += kLanes)
      sum = hn::Add(sum, loadUpTo(input + at, sizeK - at, 0));
    mean = sumOf(sum) / static_cast<float>(sizeK);
  }
  Floats squares = splat(0);
  for (int64_t at = 0; at < sizeK; at += kLanes) {
    const Floats deviation = hn::Sub(loadUpTo(input + at, sizeK - at, mean), splat(mean));
    squares = hn::MulAdd(deviation, deviation, squares);
  }
  const float variance = sumOf(squares) / static_cast<float>(sizeK);
  const Floats scale = splat(1 / std::sqrt(variance + static_cast<float>(norm.epsilon)));
  const Floats gainOffset = splat(static_cast<float>(norm.gainOffset));
  for (int64_t at = 0; at < sizeK; at += kLanes) {
    const int64_t left = sizeK - at;
    const Floats unit = hn::Mul(hn::Sub(loadUpTo(input + at, left, 0), splat(mean)), scale);
    const Floats gain = hn::Add(loadUpTo(norm.gain + at, left, 0), gainOffset);
    const Floats shift = centered ? loadUpTo(norm.shift + at, left, 0) : splat(0);
    storeUpTo(hn::MulAdd(unit, gain, shift), output + at, left);
  }
}

bool suitsStreaming(const Multiplication &work) {
  return suitsLanes(work) || (work.rows <= kMaxRowsInPasses &&
                              work.rows * roundUp(work.sizeK, kSpan) <= kWorkspaceFloats);
}

void arrangeRows(const Multiplication &work, const NormArguments &norm, float *workspace) {
  const int64_t stride = roundUp(work.sizeK, kSpan), width = roundUp(work.rows, kLanes);
  const auto arrange = [&](int64_t row, float *to) {
    if (norm.kind == NormArguments::kNone)
      std::copy_n(work.inputRow(row), work.sizeK, to);
    else
      HWY_NAMESPACE::normalizeRow(norm, work.inputRow(row), to, work.sizeK);
    toSpanOrder(work.weightType, to, work.sizeK);
  };
  if (!suitsLanes(work)) {
    for (int64_t row = 0; row < work.rows; ++row)
      arrange(row, workspace + row * stride);
    return;
  }
  float *const unturned = workspace + stride * width;
  for (int64_t first = 0; first < work.rows; first += kLanes) {
    const int64_t count = std::min(kLanes, work.rows - first);
    const float *rows[kLanes];
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      if (lane < count)
        arrange(first + lane, unturned + lane * stride);
      rows[lane] = unturned + std::min(lane, count - 1) * stride;
    }
    for (int64_t at = 0; at < stride; at += kLanes)
      transposeRows(rows, at, kLanes, workspace + at * width + first, width);
  }
}

void multiplyStreamed(const Multiplication &work, int64_t firstColumn, int64_t columns,
                      const float *workspace) {
  alignas(kCacheLine) float sums[kMaxStreamedRows * kBlockColumns];
  const int64_t end = firstColumn + columns;
  for (int64_t first = firstColumn, count = 0; first < end; first += count) {
    const int64_t left = end - first;
    count = firstBlockOf(left);
    // As a rule, the next task is half as large.
    const int64_t nextCount =
        firstBlockOf(left > count ? left - count : roundUp(ceilDiv(columns, 2), kColumnStep));
    withWeightType(work.weightType, work.weight, [&](const auto *weight) {
      weight += first * work.sizeK;
      if (suitsLanes(work))
        return multiplyInLanes(work, weight, count, workspace, sums);
      if (work.rows > kMaxDotRows)
        return multiplyInPasses(work, weight, count, workspace, sums);
      withConstant<kMaxDotRows>(work.rows, [&](auto rows) {
        multiplyInOnePass<rows()>(work, weight, count, nextCount, workspace, sums);
      });
    });
    for (int64_t row = 0; row < work.rows; ++row)
      work.finish(row, first, count, sums + row * kBlockColumns);
  }
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {

HWY_EXPORT(normalizeRow);
HWY_EXPORT(suitsStreaming);
HWY_EXPORT(arrangeRows);
HWY_EXPORT(multiplyStreamed);

void normalizeRow(const NormArguments &norm, const float *input, float *output, int64_t sizeK) {
  HWY_DYNAMIC_DISPATCH(normalizeRow)(norm, input, output, sizeK);
}

bool suitsStreaming(const Multiplication &work) {
  return HWY_DYNAMIC_DISPATCH(suitsStreaming)(work);
}

void arrangeRows(const Multiplication &work, const NormArguments &norm, float *workspace) {
  HWY_DYNAMIC_DISPATCH(arrangeRows)(work, norm, workspace);
}

void multiplyStreamed(const Multiplication &work, int64_t firstColumn, int64_t columns,
                      const float *workspace) {
  HWY_DYNAMIC_DISPATCH(multiplyStreamed)(work, firstColumn, columns, workspace);
}

} // namespace llmc::cpu
#endif
