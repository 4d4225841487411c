// Attention's backward pass. A tile of keys, one to a lane, meets the queries that see it, a block
// at a time. With P the probabilities, which are computed again, and dS the scores' gradient:
//   dS = P * (dO V^T - sum(dO * O))    dV = P^T dO    dK = dS^T Q    dQ = dS K
// Dropout multiplies dO V^T, and the P of dV, by its factors.
#include "kernels/abi/Random.h"
#include "kernels/cpu/AttentionGradientTask.h"
#include "kernels/cpu/Subnormals.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/AttentionGradient.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockQueries = 32;
constexpr int kTileRows = 4;

/// A matrix in the workspace. Any number may be read by its two steps.
struct View {
  float *data;
  int64_t rowStep, columnStep = 1;

  float *row(int64_t index) const { return data + index * rowStep; }
  View transposed() const { return {data, columnStep, rowStep}; }
  View fromColumn(int64_t column) const {
    return {data + column * columnStep, rowStep, columnStep};
  }
};

/// `sums[rows, kPanelWidth] (+)= left[rows, sizeK] * right[sizeK, kPanelWidth]`, in whole tiles.
HWY_NOINLINE void multiply(View left, View right, int64_t rows, int64_t sizeK, View sums,
                           bool accumulate) {
  for (int64_t first = 0; first < rows; first += kTileRows) {
    const float *strip[kTileRows];
    for (int row = 0; row < kTileRows; ++row)
      strip[row] = left.row(std::min(first + row, rows - 1));
    OuterTile<kTileRows> tile;
    if (accumulate)
      tile.read(sums.row(first), sums.rowStep);
    else
      tile.clear();
    HWY_UNROLL(2)
    for (int64_t at = 0; at < sizeK; ++at)
      tile.add(strip, at * left.columnStep, right.row(at));
    tile.write(sums.row(first), sums.rowStep);
  }
}

class KeyTile {
public:
  KeyTile(const AttentionGradientTask &task, float *workspace)
      : task_(task), arguments_(task.arguments), shape_(arguments_.shape), headDim_(shape_.headDim),
        window_(shape_.window > 0 ? std::min(shape_.window, task.tokens) : task.tokens) {
    const int64_t padded = roundUp(headDim_, kPanelWidth);
    const auto take = [&](int64_t rows, int64_t width) {
      return View{std::exchange(workspace, workspace + rows * width), width};
    };
    for (View *view : {&turnedKeys_, &turnedValues_, &keyGradient_, &valueGradient_})
      *view = take(padded, kPanelWidth);
    keys_ = take(kPanelWidth, padded);
    // An odd number of cache lines, so that a column spreads over the cache's sets.
    for (View *view : {&queries_, &outputGradient_, &queryGradient_})
      *view = take(kBlockQueries, roundUp(padded, 32) + kLineFloats);
    for (View *view : {&chances_, &slopes_})
      *view = take(kBlockQueries, kPanelWidth);
  }

  /// Writes the gradients of the keys and values from `first` on, and adds to the queries'.
  void differentiate(int64_t first) {
    first_ = first;
    count_ = std::min(kPanelWidth, task_.tokens - first);
    loadKeys();
    const int64_t group = shape_.heads / shape_.kvHeads;
    const int64_t end = std::min(task_.tokens, first + count_ - 1 + window_);
    for (int64_t head = task_.kvHead * group; head < (task_.kvHead + 1) * group; ++head)
      for (int64_t query = first; query < end; query += kBlockQueries)
        meet(head, query, std::min(kBlockQueries, end - query));
    write(keyGradient_, arguments_.keyGradient);
    write(valueGradient_, arguments_.valueGradient);
  }

private:
  /// Lanes past the last key repeat it. No query sees them.
  int64_t keyOffset(int64_t lane) const {
    const int64_t row = task_.firstRow + first_ + std::min(lane, count_ - 1);
    return (row * shape_.kvHeads + task_.kvHead) * headDim_;
  }
  int64_t queryNumber(int64_t head, int64_t position) const {
    return (task_.firstRow + position) * shape_.heads + head;
  }

  void turn(const float *stored, View to) const {
    for (int64_t lane = 0; lane < kPanelWidth; lane += kLanes) {
      const float *rows[kLanes];
      for (int64_t index = 0; index < kLanes; ++index)
        rows[index] = stored + keyOffset(lane + index);
      for (int64_t at = 0; at < headDim_; at += kLanes)
        transposeRows(rows, at, headDim_ - at, to.row(at) + lane, to.rowStep);
    }
  }

  void loadKeys() const {
    for (int64_t lane = 0; lane < count_; ++lane) {
      const float *key = arguments_.key + keyOffset(lane);
      for (int64_t at = 0; at < keys_.rowStep; at += kLanes)
        store(at < headDim_ ? loadUpTo(key + at, headDim_ - at) : splat(0), keys_.row(lane) + at);
    }
    turn(arguments_.key, turnedKeys_);
    turn(arguments_.value, turnedValues_);
    for (const View &gradient : {keyGradient_, valueGradient_})
      std::fill(gradient.data, gradient.row(roundUp(headDim_, kLanes)), 0.0F);
  }

  void write(View gradient, float *stored) const {
    for (int64_t lane = 0; lane < count_; lane += kLanes)
      for (int64_t at = 0; at < headDim_; at += kLanes) {
        Floats square[kLanes];
        for (int64_t index = 0; index < kLanes; ++index)
          square[index] = load(gradient.row(at + index) + lane);
        transpose(square);
        for (int64_t index = 0; index < std::min(kLanes, count_ - lane); ++index)
          storeUpTo(square[index], stored + keyOffset(lane + index) + at, headDim_ - at);
      }
  }

  void meet(int64_t head, int64_t firstQuery, int64_t queries) const {
    float means[kBlockQueries];
    for (int64_t row = 0; row < queries; ++row)
      means[row] = loadQuery(queryNumber(head, firstQuery + row) * headDim_, row);
    multiply(queries_, turnedKeys_, queries, headDim_, chances_, false);
    multiply(outputGradient_, turnedValues_, queries, headDim_, slopes_, false);
    for (int64_t row = 0; row < queries; ++row) {
      prefetchQuery(head, firstQuery + row + kBlockQueries);
      weigh(row, head, firstQuery + row, means[row]);
    }
    multiply(outputGradient_.transposed(), chances_, headDim_, queries, valueGradient_, true);
    multiply(queries_.transposed(), slopes_, headDim_, queries, keyGradient_, true);

    const int64_t seen = std::min(count_, firstQuery + queries - first_);
    for (int64_t at = 0; at < headDim_; at += kPanelWidth)
      multiply(slopes_, keys_.fromColumn(at), queries, seen, queryGradient_.fromColumn(at), false);
    for (int64_t row = 0; row < queries; ++row) {
      float *sums = task_.queryGradient + queryNumber(head, firstQuery + row) * headDim_;
      for (int64_t at = 0; at < headDim_; at += kLanes)
        storeUpTo(hn::Add(loadUpTo(sums + at, headDim_ - at), load(queryGradient_.row(row) + at)),
                  sums + at, headDim_ - at);
    }
  }

  /// A head's rows lie too far apart for the hardware to see them coming.
  void prefetchQuery(int64_t head, int64_t position) const {
    if (position < task_.tokens)
      for (const float *array : {arguments_.query, arguments_.output, arguments_.outputGradient})
        Prefetcher(array + queryNumber(head, position) * headDim_)
            .fetch(ceilDiv(headDim_, kLineFloats));
  }

  /// Copies a query and its dO into the block, and returns sum(dO * O).
  float loadQuery(int64_t offset, int64_t row) const {
    Floats matmuls = splat(0);
    for (int64_t at = 0; at < headDim_; at += kLanes) {
      const int64_t left = headDim_ - at;
      const Floats gradient = loadUpTo(arguments_.outputGradient + offset + at, left);
      store(loadUpTo(arguments_.query + offset + at, left), queries_.row(row) + at);
      store(gradient, outputGradient_.row(row) + at);
      matmuls = hn::MulAdd(gradient, loadUpTo(arguments_.output + offset + at, left), matmuls);
    }
    return sumOf(matmuls);
  }

  /// Turns a query's Q K^T into P, and its dO V^T into the gradient of Q K^T.
  void weigh(int64_t row, int64_t head, int64_t position, float mean) const {
    const float logSumExp = arguments_.logSumExp[queryNumber(head, position)];
    const auto cap = static_cast<float>(shape_.softCap);
    const Floats scale = splat(static_cast<float>(shape_.scale));
    const Floats lastSeen = splat(static_cast<float>(position - first_));
    const Floats lastForgotten = splat(static_cast<float>(position - first_ - window_));
    float *const chances = chances_.row(row), *const slopes = slopes_.row(row);
    float rescored[kPanelWidth], ownSlopes[kPanelWidth];
    if (shape_.scores.function) {
      for (int64_t lane = 0; lane < kPanelWidth; lane += kLanes)
        store(hn::Mul(load(chances + lane), scale), rescored + lane);
      shape_.scores.apply(rescored, ownSlopes, kPanelWidth, position, first_, head);
    }
    const unsigned stream =
        shape_.seeds ? dropoutStream(shape_.seeds[queryNumber(head, position)]) : 0;
    float kept[kPanelWidth];
    if (stream != 0) {
      const auto rate = static_cast<float>(shape_.dropout);
      for (int lane = 0; lane < kPanelWidth; ++lane)
        kept[lane] = dropoutFactor(stream, static_cast<int>(first_) + lane, rate);
      multiplyLanes(slopes, kept);
    }
    for (int64_t lane = 0; lane < kPanelWidth; lane += kLanes) {
      Floats scores = hn::Mul(load(chances + lane), scale), factor = scale;
      if (shape_.scores.function) {
        scores = load(rescored + lane);
        factor = hn::Mul(scale, load(ownSlopes + lane));
      } else if (cap != 0) {
        scores = softCapped(scores, cap);
        const Floats unit = hn::Mul(scores, splat(1 / cap));
        factor = hn::Mul(scale, hn::NegMulAdd(unit, unit, splat(1)));
      }
      const Floats lanes = hn::Iota(kFloats, static_cast<float>(lane));
      const auto visible = hn::And(hn::Le(lanes, lastSeen), hn::Gt(lanes, lastForgotten));
      const Floats chance =
          hn::IfThenElseZero(visible, expOfNonPositive(hn::Sub(scores, splat(logSumExp))));
      store(chance, chances + lane);
      // The slope at a hidden key may be anything.
      factor = hn::IfThenZeroElse(hn::Eq(chance, splat(0)), factor);
      store(hn::Mul(hn::Mul(chance, factor), hn::Sub(load(slopes + lane), splat(mean))),
            slopes + lane);
    }
    if (stream != 0)
      multiplyLanes(chances, kept);
  }

  static void multiplyLanes(float *values, const float *factors) {
    for (int64_t lane = 0; lane < kPanelWidth; lane += kLanes)
      store(hn::Mul(load(values + lane), load(factors + lane)), values + lane);
  }

  const AttentionGradientTask &task_;
  const AttentionGradientArguments &arguments_;
  const PackedAttentionShape &shape_;
  int64_t headDim_, window_, first_ = 0, count_ = 0;
  View turnedKeys_, turnedValues_, keyGradient_, valueGradient_; ///< [headDim, keys].
  View keys_;                                                    ///< [keys, headDim].
  View queries_, outputGradient_, queryGradient_;                ///< [queries, headDim].
  View chances_, slopes_;                                        ///< [queries, keys].
};

} // namespace

void differentiateAttention(const AttentionGradientTask &task, float *workspace) {
  const PackedAttentionShape &shape = task.arguments.shape;
  const int64_t groupFloats = shape.heads / shape.kvHeads * shape.headDim;
  for (int64_t row = task.firstRow; row < task.firstRow + task.tokens; ++row)
    std::fill_n(task.queryGradient + (row * shape.kvHeads + task.kvHead) * groupFloats, groupFloats,
                0.0F);

  const FlushSubnormals flush;
  KeyTile tile(task, workspace);
  for (int64_t index = task.share; index * kPanelWidth < task.tokens; index += task.shares)
    tile.differentiate(index * kPanelWidth);
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {

HWY_EXPORT(differentiateAttention);

void differentiateAttention(const AttentionGradientTask &task, float *workspace) {
  HWY_DYNAMIC_DISPATCH(differentiateAttention)(task, workspace);
}

} // namespace llmc::cpu
#endif
