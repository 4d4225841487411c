// One block of a Gemm, a slab of its K at a time. The right factor's slab is widened
// into panels that stay in the second-level cache. Each strip of six left rows stays in the first
// while it meets them all, and meanwhile whatever comes next is fetched from memory.
#include "kernels/cpu/Gemm.h"
#include "kernels/cpu/Subnormals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/BlockMatmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {
namespace {

constexpr int kStripRows = 6;
/// Panels of 288 KiB leave room in the cache for the sums, and for the next slab to arrive.
constexpr int64_t kMaxSlabK = 192;
/// Rows of a transposed left factor that are turned at once: whole strips and whole cache lines.
constexpr int64_t kTurnedRows = 48;
/// An odd number of cache lines, which spreads a column over the cache's sets.
constexpr int64_t kTurnedStride = kMaxSlabK + kLineFloats;
constexpr int64_t kPanelRowsAhead = 8, kFetchK = 8;
static_assert(kMaxSlabK * kMaxBlockColumns + kTurnedRows * kTurnedStride <= kBlockWorkspaceFloats);

/// What a tile fetches for later ones: a line of each for every kFetchK steps.
struct Lookahead {
  Prefetcher left, right, sums;
};

template <int kVectors>
HWY_NOINLINE void multiplyTile(const float *const *strip, const float *panel, int64_t sizeK,
                               const Sums &sums, const Lookahead &lookahead) {
  Lookahead ahead = lookahead;
  constexpr int64_t kWidth = kVectors * kLanes;
  OuterTile<kStripRows, kVectors> tile;
  if (sums.accumulate)
    tile.read(sums.first, sums.stride);
  else
    tile.clear();
  int64_t at = 0;
  for (; at + kFetchK <= sizeK; at += kFetchK) {
    ahead.left.fetch(1);
    ahead.right.fetch(1);
    ahead.sums.fetch(1);
    HWY_UNROLL(8)
    for (int64_t step = 0; step < kFetchK; ++step) {
      const float *panelRow = panel + (at + step) * kWidth;
      for (int64_t line = 0; line < kWidth; line += kLineFloats)
        __builtin_prefetch(panelRow + kPanelRowsAhead * kWidth + line);
      tile.add(strip, at + step, panelRow);
    }
  }
  HWY_UNROLL(1)
  for (; at < sizeK; ++at)
    tile.add(strip, at, panel + at * kWidth);
  tile.write(sums.first, sums.stride);
}

/// A tile of which only `rows` and `columns` may be wanted.
void multiplyPart(const float *const *strip, const float *panel, int64_t sizeK, int64_t rows,
                  int64_t columns, const Sums &sums, const Lookahead &ahead) {
  const auto multiply = [&](const Sums &to) {
    withConstant<kPanelVectors>(ceilDiv(columns, kLanes), [&](auto vectors) {
      multiplyTile<vectors()>(strip, panel, sizeK, to, ahead);
    });
  };
  if (rows == kStripRows && columns % kLanes == 0) {
    multiply(sums);
    return;
  }
  alignas(kCacheLine) float whole[kStripRows * kPanelWidth];
  multiply({whole, kPanelWidth});
  for (int64_t row = 0; row < rows; ++row) {
    float *to = sums.first + row * sums.stride;
    for (int64_t column = 0; column < columns; ++column)
      to[column] = whole[row * kPanelWidth + column] + (sums.accumulate ? to[column] : 0);
  }
}

class Slab {
public:
  Slab(const Gemm &matmul, const Block &block, int64_t start, int64_t sizeK, float *workspace)
      : matmul_(matmul), block_(block), start_(start), sizeK_(sizeK),
        panelCount_(ceilDiv(block.columns, kPanelWidth)),
        fetches_(std::max<int64_t>(sizeK / kFetchK, 1)),
        leftStep_(stepToCover(sizeK * sizeof(float))),
        rightStep_(stepToCover(block.columns * byteSize(matmul.right.type))),
        sumsStep_(stepToCover(block.columns * sizeof(float))), panels_(workspace),
        turned_(workspace + kMaxSlabK * kMaxBlockColumns) {}

  void multiply(const Sums &sums) const {
    withStoredType(matmul_.right.type, nullptr, [&](const auto *type) { packRight(type); });
    for (int64_t row = 0; row < block_.rows; row += kStripRows) {
      if (matmul_.leftTransposed && row % kTurnedRows == 0)
        turnLeft(row);
      const int64_t rows = std::min<int64_t>(kStripRows, block_.rows - row);
      const float *strip[kStripRows];
      for (int64_t index = 0; index < kStripRows; ++index)
        strip[index] = leftRow(row + std::min(index, rows - 1));
      for (int64_t panel = 0; panel < panelCount_; ++panel) {
        const int64_t column = panel * kPanelWidth;
        multiplyPart(strip, panels_ + column * sizeK_, sizeK_, rows,
                     std::min(kPanelWidth, block_.columns - column),
                     {sums.first + row * sums.stride + column, sums.stride, sums.accumulate},
                     {nextLeft(row, panel), nextRight(row, panel), nextSums(sums, row, panel)});
      }
    }
  }

private:
  /// Each panel is [K, kPanelWidth], but the last has only the vectors that it needs.
  template <typename Stored>
  HWY_NOINLINE void packRight(const Stored * /*type*/) const {
    constexpr int64_t kRowsAhead = 4;
    const int64_t columns = block_.columns, sizeK = sizeK_;
    const int64_t whole = columns / kPanelWidth * kPanelWidth;
    const int64_t lastWidth = roundUp(columns - whole, kLanes);
    for (int64_t at = 0; at < sizeK; ++at) {
      Prefetcher ahead(rightRow(std::min(at + kRowsAhead, sizeK - 1)));
      const auto *from = static_cast<const Stored *>(rightRow(at));
      for (int64_t column = 0; column < whole; column += kPanelWidth) {
        ahead.fetch(ceilDiv(kPanelWidth * sizeof(Stored), kCacheLine));
        float *to = panels_ + column * sizeK + at * kPanelWidth;
        for (int64_t lane = 0; lane < kPanelWidth; lane += kLanes)
          store(load(from + column + lane), to + lane);
      }
      for (int64_t lane = 0; lane < lastWidth; lane += kLanes)
        store(loadUpTo(from + whole + lane, columns - whole - lane),
              panels_ + whole * sizeK + at * lastWidth + lane);
    }
  }

  HWY_NOINLINE void turnLeft(int64_t firstRow) const {
    const int64_t rows = std::min(kTurnedRows, block_.rows - firstRow);
    for (int64_t at = 0; at < sizeK_; at += kLanes) {
      const float *stored[kLanes];
      for (int64_t index = 0; index < kLanes; ++index)
        stored[index] = matmul_.left.floatsAt(start_ + std::min(at + index, sizeK_ - 1),
                                              block_.firstRow + firstRow);
      for (int64_t row = 0; row < rows; row += kLanes)
        transposeRows(stored, row, rows - row, turned_ + row * kTurnedStride + at, kTurnedStride);
    }
  }

  const float *leftRow(int64_t row) const {
    return matmul_.leftTransposed ? turned_ + row % kTurnedRows * kTurnedStride
                                  : matmul_.left.floatsAt(block_.firstRow + row, start_);
  }
  const void *rightRow(int64_t at) const {
    return matmul_.right.address(start_ + at, block_.firstColumn);
  }

  /// Spreads the fetches of one tile over a row, which may start anywhere in a line.
  int64_t stepToCover(int64_t bytes) const {
    return std::min(kCacheLine, (bytes + kCacheLine) / fetches_ + 1);
  }
  Prefetcher idle() const { return Prefetcher(panels_, 0, 0); }

  /// One row of the next strip, or a piece of a column of the lines that are turned next.
  Prefetcher nextLeft(int64_t row, int64_t panel) const {
    if (!matmul_.leftTransposed) {
      const int64_t next = row + kStripRows + panel;
      return next < block_.rows ? Prefetcher(leftRow(next), 0, leftStep_) : idle();
    }
    constexpr int64_t kLines = kTurnedRows / kLineFloats + 1;
    const int64_t tile = row % kTurnedRows / kStripRows * panelCount_ + panel;
    const int64_t at = tile / kLines * fetches_, next = roundUp(row + 1, kTurnedRows);
    if (at >= sizeK_ || next >= block_.rows || matmul_.left.assignments)
      return idle();
    return Prefetcher(matmul_.left.floatsAt(start_ + at, block_.firstRow + next),
                      tile % kLines * kCacheLine, matmul_.left.width * sizeof(float));
  }

  /// The last tiles each fetch one row of the next slab.
  Prefetcher nextRight(int64_t row, int64_t panel) const {
    const int64_t tilesLeft = ceilDiv(block_.rows - row, kStripRows) * panelCount_ - panel;
    const int64_t at = 2 * sizeK_ - tilesLeft;
    if (at < sizeK_ || start_ + at >= matmul_.sizeK)
      return idle();
    return Prefetcher(rightRow(at), 0, rightStep_);
  }

  /// One row of the next strip's.
  Prefetcher nextSums(const Sums &sums, int64_t row, int64_t panel) const {
    const int64_t next = row + kStripRows + panel;
    return next < block_.rows ? Prefetcher(sums.first + next * sums.stride, 0, sumsStep_) : idle();
  }

  const Gemm &matmul_;
  Block block_;
  int64_t start_, sizeK_, panelCount_, fetches_, leftStep_, rightStep_, sumsStep_;
  float *panels_, *turned_;
};

} // namespace

void multiplyBlock(const Gemm &matmul, const Block &block, const Sums &sums, float *workspace) {
  if (matmul.sizeK == 0) {
    for (int64_t row = 0; !sums.accumulate && row < block.rows; ++row)
      std::fill_n(sums.first + row * sums.stride, block.columns, 0.0F);
    return;
  }
  const FlushSubnormals flush;
  const int64_t slabK =
      roundUp(ceilDiv(matmul.sizeK, ceilDiv(matmul.sizeK, kMaxSlabK)), kLineFloats);
  for (int64_t start = 0; start < matmul.sizeK; start += slabK)
    Slab(matmul, block, start, std::min(slabK, matmul.sizeK - start), workspace)
        .multiply({sums.first, sums.stride, sums.accumulate || start > 0});
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {

HWY_EXPORT(multiplyBlock);

void multiplyBlock(const Gemm &matmul, const Block &block, const Sums &sums, float *workspace) {
  HWY_DYNAMIC_DISPATCH(multiplyBlock)(matmul, block, sums, workspace);
}

} // namespace llmc::cpu
#endif
