// The gated delta rule. A task is one head of one sequence: a few tokens meet its state one after
// another, and more go by the chunks of kernels/shared.
#include "kernels/cpu/Kernels.h"
#include "kernels/cpu/Subnormals.h"
#include "kernels/cpu/TrainingArguments.h"
#include "kernels/shared/DeltaRuleGradient.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/DeltaRule.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {
namespace {

using delta::Matrix;

/// One thread, as the Team of kernels/shared/DeltaRule.h.
class Thread {
public:
  static constexpr delta::Tiling kTiling = kDeltaTiling;

  explicit Thread(float *workspace) : workspace_(workspace) {}
  /// What it leaves of the workspace.
  float *spare() const { return workspace_ + kOwnFloats; }

  template <typename Body>
  HWY_NOINLINE void forEach(int rows, int columns, const Body body) const {
    for (int row = 0; row < rows; ++row)
      for (int column = 0; column < columns; ++column)
        body(row, column);
  }

  template <typename Sink>
  void multiply(int rows, int columns, int depth, Matrix left, Matrix right,
                const Sink sink) const {
    float *const sums = workspace_ + 2 * kStagedFloats;
    multiplyInto(sums, rows, columns, depth, left, right);
    forEach(rows, columns,
            [=](int row, int column) { sink(row, column, sums[row * kStride + column]); });
  }

  /// A head's rows lie a power of two apart as a rule, and so share the cache's sets.
  Matrix stage(Matrix matrix, int rows, int columns, int slot) const {
    const Matrix copy{workspace_ + slot * kStagedFloats, roundUp(columns, 32) + kLineFloats};
    for (int row = 0; row < rows; ++row)
      std::copy_n(&matrix(row), columns, &copy(row));
    return copy;
  }

  static float dot(const float *left, const float *right, int count) {
    Floats sums = splat(0);
    for (int at = 0; at < count; at += kLanes)
      sums = hn::MulAdd(loadUpTo(left + at, count - at), loadUpTo(right + at, count - at), sums);
    return sumOf(sums);
  }

private:
  static constexpr int kRows = kHas32Registers ? 8 : 4;
  static constexpr int64_t kLongest = 256, kStride = kLongest + kLineFloats;
  static constexpr int64_t kStagedFloats = delta::kChunk * kStride;
  static constexpr int64_t kSumFloats = kLongest * kStride;
  static constexpr int64_t kOwnFloats =
      2 * kStagedFloats + kSumFloats + (kLongest + kLanes) * kSpan;
  static_assert(kOwnFloats + kTiling.floats(kLongest, true) <= kWorkspaceFloats);

  /// The span of `right` that starts at `first`, with rows that can be read whole.
  Matrix panelOf(Matrix right, int first, int columns, int depth) const {
    const int count = std::min<int>(kSpan, columns - first);
    if (right.columnStep == 1 && count == kSpan)
      return right.from(0, first);
    const Matrix panel{workspace_ + 2 * kStagedFloats + kSumFloats, kSpan};
    for (int lane = 0; lane < kSpan; lane += kLanes) {
      if (right.columnStep == 1) {
        for (int at = 0; at < depth; ++at)
          store(lane < count ? loadUpTo(&right(at, first + lane), count - lane) : splat(0),
                &panel(at, lane));
        continue;
      }
      const float *rows[kLanes];
      for (int index = 0; index < kLanes; ++index)
        rows[index] = &right(0, first + std::min(lane + index, count - 1));
      for (int at = 0; at < depth; at += kLanes)
        transposeRows(rows, at, depth - at, &panel(at, lane), kSpan);
    }
    return panel;
  }

  HWY_NOINLINE void multiplyInto(float *sums, int rows, int columns, int depth, Matrix left,
                                 Matrix right) const {
    for (int column = 0; column < columns; column += kSpan) {
      const Matrix panel = panelOf(right, column, columns, depth);
      for (int first = 0; first < rows; first += kRows) {
        const float *strip[kRows];
        for (int row = 0; row < kRows; ++row)
          strip[row] = &left(std::min(first + row, rows - 1));
        OuterTile<kRows, 2> tile;
        tile.clear();
        for (int at = 0; at < depth; ++at)
          tile.add(strip, at * left.columnStep, &panel(at));
        tile.write(sums + first * kStride + column, kStride);
      }
    }
  }

  float *workspace_;
};

/// With a = exp(log decay): u = beta (v - a S^T k), S' = a S + k u^T, o = a S^T q + (k . q) u.
void takeToken(const delta::Inputs &token, int keyDim, int valueDim, Matrix before, Matrix after,
               float *output, float *workspace) {
  float *const recalled = workspace, *const read = workspace + roundUp(valueDim, kLanes);
  std::fill_n(workspace, 2 * roundUp(valueDim, kLanes), 0.0F);
  for (int row = 0; row < keyDim; ++row) {
    const Floats key = splat(token.key(0, row)), query = splat(token.query(0, row));
    for (int at = 0; at < valueDim; at += kLanes) {
      const Floats state = loadUpTo(&before(row, at), valueDim - at);
      store(hn::MulAdd(key, state, load(recalled + at)), recalled + at);
      store(hn::MulAdd(query, state, load(read + at)), read + at);
    }
  }
  const float decay = std::exp(token.logDecay(0));
  const float overlap = Thread::dot(token.key.data, token.query.data, keyDim);
  for (int at = 0; at < valueDim; ++at) {
    recalled[at] = token.beta(0) * (token.value(0, at) - decay * recalled[at]);
    output[at] = decay * read[at] + overlap * recalled[at];
  }
  for (int row = 0; row < keyDim; ++row) {
    const Floats key = splat(token.key(0, row));
    for (int at = 0; at < valueDim; at += kLanes) {
      const Floats kept = hn::Mul(splat(decay), loadUpTo(&before(row, at), valueDim - at));
      storeUpTo(hn::MulAdd(key, load(recalled + at), kept), &after(row, at), valueDim - at);
    }
  }
}

/// Up to this many tokens, chunks cost more to set up than their matmuls save.
constexpr int kMostTokensInTurn = 24;

/// The same for several tokens. A span of the state's columns stays in the first-level cache while
/// all the tokens meet it, and the pass that renews it for one token also reads it for the next.
HWY_NOINLINE void takeInTurn(const delta::Inputs &inputs, int tokens, int keyDim, int valueDim,
                             Matrix before, Matrix after, Matrix output, float *span) {
  float decays[kMostTokensInTurn], overlaps[kMostTokensInTurn];
  for (int token = 0; token < tokens; ++token) {
    decays[token] = std::exp(inputs.logDecay(token));
    overlaps[token] = Thread::dot(&inputs.key(token), &inputs.query(token), keyDim);
  }
  // As a rule, this thread's next task is the next head.
  constexpr int64_t kLines = ceilDiv(kSpan, kLineFloats);
  const int64_t stateBytes = keyDim * before.rowStep * sizeof(float);
  const int64_t step = ceilDiv(kSpan * sizeof(float), tokens * kLines);
  Prefetcher nextBefore(before.data, stateBytes, step), nextAfter(after.data, stateBytes, step);
  for (int column = 0; column < valueDim; column += kSpan) {
    const int count = std::min<int>(kSpan, valueDim - column);
    const auto read = [&](const float *from, int half) {
      return half * kLanes < count ? loadUpTo(from + half * kLanes, count - half * kLanes)
                                   : splat(0);
    };
    const auto write = [&](Floats values, float *to, int half) {
      if (half * kLanes < count)
        storeUpTo(values, to + half * kLanes, count - half * kLanes);
    };
    for (int row = 0; row < keyDim; ++row)
      for (int half = 0; half < 2; ++half)
        store(read(&before(row, column), half), span + row * kSpan + half * kLanes);

    Floats decay = splat(1), changes[2] = {splat(0), splat(0)};
    const float *lastKey = inputs.key.data;
    const auto renewed = [&](int row, int half) {
      return hn::MulAdd(splat(lastKey[row]), changes[half],
                        hn::Mul(decay, load(span + row * kSpan + half * kLanes)));
    };
    for (int token = 0; token < tokens; ++token) {
      const float *key = &inputs.key(token), *query = &inputs.query(token);
      Floats recalled[2] = {splat(0), splat(0)}, found[2] = {splat(0), splat(0)};
      for (int row = 0; row < keyDim; ++row) {
        nextBefore.fetch(kLines);
        nextAfter.fetch(kLines);
        const Floats state[2] = {renewed(row, 0), renewed(row, 1)};
        const Floats ofKey = splat(key[row]), ofQuery = splat(query[row]);
        for (int half = 0; half < 2; ++half) {
          store(state[half], span + row * kSpan + half * kLanes);
          recalled[half] = hn::MulAdd(ofKey, state[half], recalled[half]);
          found[half] = hn::MulAdd(ofQuery, state[half], found[half]);
        }
      }
      lastKey = key;
      decay = splat(decays[token]);
      HWY_UNROLL(2)
      for (int half = 0; half < 2; ++half) {
        const Floats value = read(&inputs.value(token, column), half);
        changes[half] =
            hn::Mul(splat(inputs.beta(token)), hn::NegMulAdd(decay, recalled[half], value));
        write(hn::MulAdd(splat(overlaps[token]), changes[half], hn::Mul(decay, found[half])),
              &output(token, column), half);
      }
    }
    for (int row = 0; row < keyDim; ++row) {
      HWY_UNROLL(2)
      for (int half = 0; half < 2; ++half)
        write(renewed(row, half), &after(row, column), half);
    }
  }
}

} // namespace

void runHead(const DeltaRuleArguments &rule, int64_t sequence, int64_t head, float *workspace) {
  const delta::Shape &shape = rule.shape;
  const int32_t first = rule.starts[sequence], tokens = rule.starts[sequence + 1] - first;
  const auto keyDim = static_cast<int>(shape.keyDim), valueDim = static_cast<int>(shape.valueDim);
  const delta::Inputs inputs = shape.inputsOf(rule.inputs, head).from(first);
  const Matrix output = shape.valuesOf(rule.output, head).from(first);
  const auto stateOn = [&](const int32_t *pages, int64_t index, int column) {
    return rule.state ? shape.stateOf(rule.state, pages[index], head).from(0, column) : Matrix();
  };
  const FlushSubnormals flush;
  if (tokens == 1 && rule.state)
    return takeToken(inputs, keyDim, valueDim, stateOn(rule.previousPages, first, 0),
                     stateOn(rule.nextPages, sequence, 0), output.data, workspace);
  if (tokens <= kMostTokensInTurn && rule.state)
    return takeInTurn(inputs, tokens, keyDim, valueDim, stateOn(rule.previousPages, first, 0),
                      stateOn(rule.nextPages, sequence, 0), output, workspace);
  Thread thread(workspace);
  delta::Forward forward(thread, thread.spare(), keyDim);
  for (int column = 0; column < valueDim; column += kDeltaTiling.strip)
    forward.run(inputs.from(0, column), tokens, std::min(kDeltaTiling.strip, valueDim - column),
                stateOn(rule.previousPages, first, column), output.from(0, column),
                stateOn(rule.nextPages, sequence, column));
}

void differentiateHead(const DeltaRuleGradientArguments &rule, int64_t sequence, int64_t head,
                       float *workspace) {
  const delta::Shape &shape = rule.shape;
  const int32_t first = rule.starts[sequence];
  const Matrix states{rule.states, std::min<int64_t>(shape.valueDim, kDeltaTiling.strip)};
  const int64_t chunk =
      head * delta::chunksBefore(rule.rows, rule.sequences) + delta::chunksBefore(first, sequence);
  const FlushSubnormals flush;
  Thread thread(workspace);
  delta::Backward(thread, thread.spare(), static_cast<int>(shape.keyDim))
      .run(shape.inputsOf(rule.inputs, head).from(first), rule.starts[sequence + 1] - first,
           static_cast<int>(shape.valueDim), shape.valuesOf(rule.outputGradient, head).from(first),
           shape.inputsOf(rule.gradients, head).from(first), states.from(chunk * shape.keyDim));
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {
namespace {

HWY_EXPORT(runHead);
HWY_EXPORT(differentiateHead);

/// `array` has `width` floats for each of a row's value heads.
void clearPadding(const auto &rule, float *array, int64_t width) {
  width *= rule.shape.valueHeads;
  std::fill(array + rule.starts[rule.sequences] * width, array + rule.rows * width, 0.0F);
}

void forEachHead(const auto &rule, Workers &workers, const auto &body) {
  const int64_t heads = rule.shape.valueHeads;
  workers.share(rule.sequences * heads, [&](Tasks &tasks) {
    while (const auto task = tasks.next())
      if (const int64_t sequence = *task / heads; rule.starts[sequence] < rule.starts[sequence + 1])
        body(rule, sequence, *task % heads, tasks.workspace());
  });
}

} // namespace

void runDeltaRule(const uint64_t *arguments, Workers &workers) {
  const auto rule = readArguments<DeltaRuleArguments>(arguments);
  clearPadding(rule, rule.output, rule.shape.valueDim);
  forEachHead(rule, workers, [](const auto &...all) { HWY_DYNAMIC_DISPATCH(runHead)(all...); });
}

void runDeltaRuleGradient(const uint64_t *arguments, Workers &workers) {
  const auto rule = readArguments<DeltaRuleGradientArguments>(arguments);
  const auto &[query, key, value, logDecay, beta] = rule.gradients;
  clearPadding(rule, query, rule.shape.keyDim);
  clearPadding(rule, key, rule.shape.keyDim);
  clearPadding(rule, value, rule.shape.valueDim);
  clearPadding(rule, logDecay, 1);
  clearPadding(rule, beta, 1);
  forEachHead(rule, workers,
              [](const auto &...all) { HWY_DYNAMIC_DISPATCH(differentiateHead)(all...); });
}

} // namespace llmc::cpu
#endif
