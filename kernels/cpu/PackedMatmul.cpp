// Matmuls of many rows. A block of weights is widened and transposed into panels that stay in the
// second-level cache while the rows pass by, read where they lie.
#include "kernels/cpu/Multiplication.h"
#include "kernels/cpu/Workers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/PackedMatmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileRows = kPackedTileRows;
/// The hardware does not bring a panel into the first-level cache soon enough by itself.
constexpr int64_t kPanelRowsAhead = 8;
constexpr int64_t kFetchK = 32;
/// Processors with AVX-512 have a second-level cache of 1 MiB or more, and others may have 256 KiB.
constexpr int64_t kPanelFloats = int64_t{kHas32Registers ? 384 : 192} * 1024 / sizeof(float);
constexpr int64_t kMaxPanelColumns = 2 * kBlockColumns;
/// The workspace holds the panels, and then sums.
static_assert(kPanelFloats + kMaxPackedRows * kMaxPanelColumns <= kWorkspaceFloats);

/// Fills [kSpan, kLanes] of a panel from one span each of kLanes columns, `stride` apart.
template <typename Stored>
HWY_INLINE void packSpans(const Stored *spans, int64_t stride, float *panel) {
  // Pairs of bf16 are transposed before they are widened, which halves the shuffling.
  for (int half = 0; half < (kIsBf16<Stored> ? 1 : 2); ++half) {
    Floats square[kLanes];
    HWY_UNROLL(16)
    for (int64_t column = 0; column < kLanes; ++column) {
      if constexpr (kIsBf16<Stored>)
        square[column] = loadPacked(spans + column * stride);
      else
        square[column] = loadHalfSpan(spans + column * stride, half);
    }
    transpose(square);
    HWY_UNROLL(16)
    for (int64_t at = 0; at < kLanes; ++at) {
      if constexpr (kIsBf16<Stored>) {
        store(widenPacked(square[at], 0), panel + 2 * at * kPanelWidth);
        store(widenPacked(square[at], 1), panel + (2 * at + 1) * kPanelWidth);
      } else {
        store(square[at], panel + (half * kLanes + at) * kPanelWidth);
      }
    }
  }
}

/// Whether a panel with this many columns left needs one vector only, as a LoRA rank does.
constexpr bool isThin(int64_t columns) { return columns <= kLanes; }

/// Packs [columns, K] weights as panels of roundUp(K, kSpan) rows, padded with zeros.
template <typename Stored>
HWY_NOINLINE void packPanels(const Stored *weight, int64_t stride, int64_t columns, int64_t sizeK,
                             float *panels) {
  for (int64_t first = 0; first < roundUp(columns, kPanelWidth); first += kLanes) {
    const int64_t lane = first % kPanelWidth;
    if (lane > 0 && isThin(columns - (first - lane)))
      break;
    float *panel = panels + (first - lane) * roundUp(sizeK, kSpan) + lane;
    for (int64_t at = 0; at < sizeK; at += kSpan, panel += kSpan * kPanelWidth) {
      if (first + kLanes <= columns && at + kSpan <= sizeK) {
        packSpans(weight + first * stride + at, stride, panel);
        continue;
      }
      Stored edge[kLanes * kSpan] = {};
      for (int64_t column = first; column < std::min(columns, first + kLanes); ++column)
        std::copy_n(weight + column * stride + at, std::min(kSpan, sizeK - at),
                    edge + (column - first) * kSpan);
      packSpans(edge, kSpan, panel);
    }
  }
}

/// What a strip's tiles fetch during their arithmetic. The hardware is better at the inputs.
struct Lookahead {
  PacedFetch outputs, weights;
};

template <int kRows, int kVectors>
HWY_NOINLINE void multiplyTile(const float *const *rows, const float *panel, int64_t sizeK,
                               bool resume, float *sums, int64_t sumStride,
                               Lookahead &__restrict ahead) {
  OuterTile<kRows, kVectors> tile;
  if (resume)
    tile.read(sums, sumStride);
  else
    tile.clear();
  int64_t at = 0;
  for (; at + kFetchK <= sizeK; at += kFetchK) {
    ahead.outputs.step();
    ahead.weights.step();
    HWY_UNROLL(8)
    for (int64_t inner = at; inner < at + kFetchK; ++inner) {
      for (int64_t line = 0; line < kVectors * kLanes; line += kLineFloats)
        __builtin_prefetch(panel + (inner + kPanelRowsAhead) * kPanelWidth + line);
      tile.add(rows, inner, panel + inner * kPanelWidth);
    }
  }
  HWY_UNROLL(1)
  for (; at < sizeK; ++at)
    tile.add(rows, at, panel + at * kPanelWidth);
  tile.write(sums, sumStride);
}

/// One block's rows against the panels of one range of K.
class Pass {
public:
  Pass(const Multiplication &work, const PanelShape &shape, const Block &block, int64_t start,
       float *workspace)
      : work_(work), shape_(shape), block_(block), start_(start),
        sizeK_(std::min(shape.sizeK, work.sizeK - start)),
        steps_(ceilDiv(block.columns, kPanelWidth) * std::max<int64_t>(sizeK_ / kFetchK, 1)),
        panels_(workspace), sums_(workspace + kPanelFloats) {}

  void pack() const {
    withWeightType(work_.weightType, work_.weight, [&](const auto *weight) {
      packPanels(weight + block_.firstColumn * work_.sizeK + start_, work_.sizeK, block_.columns,
                 sizeK_, panels_);
    });
  }

  void multiply() const {
    // Strips differ by at most one row, because a tile of one or two is bound by its loads.
    for (int64_t left = ceilDiv(block_.rows, kTileRows), row = 0; left > 0; --left) {
      const int64_t rows = ceilDiv(block_.rows - row, left);
      multiplyStrip(block_.firstRow + row, rows);
      row += rows;
    }
  }

private:
  bool isLast() const { return start_ + sizeK_ == work_.sizeK; }
  bool isOnly() const { return sizeK_ == work_.sizeK; }

  void multiplyStrip(int64_t row, int64_t rows) const {
    const float *inputs[kTileRows];
    for (int64_t index = 0; index < rows; ++index)
      inputs[index] = work_.inputRow(row + index) + start_;
    float *const sums = sums_ + (isOnly() ? 0 : (row - block_.firstRow) * shape_.columns);
    Lookahead ahead{outputsOf(row, rows), nextWeights(row, rows)};
    for (int64_t column = 0; column < block_.columns; column += kPanelWidth)
      withConstant<kTileRows>(rows, [&](auto count) {
        const auto multiply = isThin(block_.columns - column)
                                  ? multiplyTile<count(), 1>
                                  : multiplyTile<count(), kPanelVectors>;
        multiply(inputs, panels_ + column * roundUp(sizeK_, kSpan), sizeK_, start_ > 0,
                 sums + column, shape_.columns, ahead);
      });
    for (int64_t index = 0; isLast() && index < rows; ++index)
      work_.finish(row + index, block_.firstColumn, block_.columns, sums + index * shape_.columns);
  }

  /// The residual, which as a rule is updated in place, or else the output.
  PacedFetch outputsOf(int64_t row, int64_t rows) const {
    if (!isLast() || work_.epilogue.form == EpilogueArguments::kCall)
      return {};
    const int operand = work_.epilogue.form == EpilogueArguments::kAddResidual ? 1 : 0;
    constexpr int64_t kSize = sizeof(float);
    return {work_.elementOf(operand, row, block_.firstColumn), rows, block_.columns * kSize,
            work_.columns * kSize, steps_};
  }

  /// What is packed next comes during the last rows. If it came earlier, they would push it out.
  PacedFetch nextWeights(int64_t row, int64_t rows) const {
    constexpr int64_t kLastRows = 96;
    const int64_t window = std::min(isOnly() ? work_.rows : block_.rows, kLastRows);
    const int64_t at = row + window - (isOnly() ? work_.rows : block_.firstRow + block_.rows);
    if (at + rows <= 0)
      return {};
    const int64_t first = block_.firstColumn + (isLast() ? block_.columns : 0);
    const int64_t start = isLast() ? 0 : start_ + sizeK_, size = byteSize(work_.weightType);
    const int64_t columns = std::min(shape_.columns, work_.columns - first);
    const int64_t begin = columns * std::max<int64_t>(at, 0) / window;
    return {static_cast<const char *>(work_.weight) +
                ((first + begin) * work_.sizeK + start) * size,
            columns * (at + rows) / window - begin,
            std::min(shape_.sizeK, work_.sizeK - start) * size, work_.columnBytes(), steps_};
  }

  const Multiplication &work_;
  PanelShape shape_;
  Block block_;
  int64_t start_, sizeK_;
  int64_t steps_; ///< Of the lookahead, in one strip.
  float *panels_, *sums_;
};

} // namespace

PanelShape panelShapeOf(const Multiplication &work, int64_t threads) {
  const int64_t sizeK = roundUp(work.sizeK, kSpan);
  // A wide block reads the rows half as often, which matters once they outgrow the cache.
  constexpr int64_t kManyRows = 128;
  if (sizeK * kMaxPanelColumns <= kPanelFloats && work.rows > kManyRows &&
      work.columns >= threads * kMaxPanelColumns)
    return {kMaxPanelColumns, sizeK};
  // Sums that wait between passes take their part of the cache.
  const int64_t passes =
      sizeK * kBlockColumns <= kPanelFloats ? 1 : ceilDiv(sizeK, kPanelFloats / 2 / kBlockColumns);
  return {kBlockColumns, roundUp(ceilDiv(sizeK, passes), kSpan)};
}

void multiplyPacked(const Multiplication &work, const PanelShape &shape, const Block &block,
                    bool isPacked, float *workspace) {
  for (int64_t start = 0; start < work.sizeK; start += shape.sizeK) {
    const Pass pass(work, shape, block, start, workspace);
    if (!isPacked || shape.sizeK < work.sizeK)
      pass.pack();
    pass.multiply();
  }
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {

HWY_EXPORT(panelShapeOf);
HWY_EXPORT(multiplyPacked);

PanelShape panelShapeOf(const Multiplication &work, int64_t threads) {
  return HWY_DYNAMIC_DISPATCH(panelShapeOf)(work, threads);
}

void multiplyPacked(const Multiplication &work, const PanelShape &shape, const Block &block,
                    bool isPacked, float *workspace) {
  HWY_DYNAMIC_DISPATCH(multiplyPacked)(work, shape, block, isPacked, workspace);
}

} // namespace llmc::cpu
#endif
