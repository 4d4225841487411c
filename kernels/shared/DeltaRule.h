// The gated delta rule a chunk of tokens at a time, as small matmuls. Both targets compile this, so
// it includes nothing.
//
// In a chunk that starts from the state S, let D[t, j] be the decay from token j to token t, e[t]
// that from the start, and f[j] that to the end. With * elementwise, or by row:
//   G = K K^T * D, below the diagonal       P = Q K^T * D       X = (I + G diag(beta))^-1
//   U = beta * X (V - e * K S)              O = e * Q S + P U   S' = e[last] S + K^T (f * U)
// U is what each token writes. The columns of V, S and O never meet, so a strip of them is a
// problem of its own.
//
// A Team is the threads that work on one strip. All of them make each call, and see its results:
// - forEach(rows, columns, body) calls body(row, column).
// - multiply(rows, columns, depth, left, right, sink) calls sink(row, column, sum).
// - stage(matrix, rows, columns, slot) gives it, or a copy that is quicker to multiply.
// Any one of them may call dot(left, right, count).
#pragma once

#ifdef __CUDACC_RTC__
#define LLMC_SHARED_FUNCTION __device__ __forceinline__
#define LLMC_SHARED_EXP expf
#else
#define LLMC_SHARED_FUNCTION inline
#define LLMC_SHARED_EXP __builtin_expf
#endif

namespace llmc::delta {

inline constexpr int kChunk = 32;

/// A view of f32s.
struct Matrix {
  float *data;
  long long rowStep, columnStep = 1;

  LLMC_SHARED_FUNCTION float &operator()(long long row, int column = 0) const {
    return data[row * rowStep + column * columnStep];
  }
  LLMC_SHARED_FUNCTION Matrix from(long long row, int column = 0) const {
    return {&(*this)(row, column), rowStep, columnStep};
  }
  LLMC_SHARED_FUNCTION Matrix transposed() const { return {data, columnStep, rowStep}; }
};

/// The five inputs of one head, or their gradients, with a row for each token.
struct Inputs {
  Matrix query, key, value, logDecay, beta;

  LLMC_SHARED_FUNCTION Inputs from(long long row, int valueColumn = 0) const {
    return {query.from(row), key.from(row), value.from(row, valueColumn), logDecay.from(row),
            beta.from(row)};
  }
};

/// The same as a problem's operands, with all heads.
struct Arrays {
  float *query, *key, *value, *logDecay, *beta;
};

struct Shape {
  long long keyHeads, valueHeads, keyDim, valueDim;

  LLMC_SHARED_FUNCTION Matrix valuesOf(float *array, long long head) const {
    return {array + head * valueDim, valueHeads * valueDim};
  }
  LLMC_SHARED_FUNCTION Inputs inputsOf(const Arrays &arrays, long long head) const {
    const long long key = head / (valueHeads / keyHeads) * keyDim;
    return {{arrays.query + key, keyHeads * keyDim},
            {arrays.key + key, keyHeads * keyDim},
            valuesOf(arrays.value, head),
            {arrays.logDecay + head, valueHeads},
            {arrays.beta + head, valueHeads}};
  }
  LLMC_SHARED_FUNCTION Matrix stateOf(float *pages, long long page, long long head) const {
    return {pages + (page * valueHeads + head) * keyDim * valueDim, valueDim};
  }
};

/// How a team keeps its tiles.
struct Tiling {
  int strip;   ///< The most value columns that it takes at once.
  int padding; ///< After each row, so that a column spreads over banks or cache sets.

  /// The memory that a Forward or a Backward needs.
  constexpr long long floats(long long keyDim, bool backward) const {
    const long long squares = backward ? 7 : 4, strips = backward ? 6 : 3;
    return (squares * kChunk + 4) * (kChunk + padding) +
           (strips * kChunk + keyDim) * (strip + padding);
  }
};

/// Takes one strip of one head through a sequence.
template <typename Team>
class Forward {
public:
  LLMC_SHARED_FUNCTION Forward(Team &team, float *memory, int keyDim)
      : team_(team), free_(memory), keyDim_(keyDim), state_(strip(keyDim)), decay_(square()),
        gram_(square()), scores_(square()), inverse_(square()), vectors_(take(4, kChunk)),
        held_(strip()), written_(strip()), spare_(strip()) {}

  /// The matrices start at the strip's first column. Without `before` the state starts at 0, and
  /// without `after` it is dropped.
  LLMC_SHARED_FUNCTION void run(const Inputs &inputs, int tokens, int columns, Matrix before,
                                Matrix output, Matrix after) {
    columns_ = columns;
    setState(before);
    for (int first = 0; first < tokens; first += kChunk) {
      enter(inputs, first, tokens);
      solve(state_, [](int, int, float) {});
      score();
      const Matrix results = output.from(first);
      multiplyStrip(in_.query, state_, keyDim_,
                    [&](int t, int c, float sum) { spare_(t, c) = fromStart(t) * sum; });
      multiplyStrip(scores_, written_, count_,
                    [&](int t, int c, float sum) { results(t, c) = spare_(t, c) + sum; });
      advance();
    }
    if (after.data)
      team_.forEach(keyDim_, columns_, [&](int i, int c) { after(i, c) = state_(i, c); });
  }

protected:
  LLMC_SHARED_FUNCTION Matrix take(int rows, int columns) {
    const Matrix tile{free_, columns + Team::kTiling.padding};
    free_ += rows * tile.rowStep;
    return tile;
  }
  LLMC_SHARED_FUNCTION Matrix square() { return take(kChunk, kChunk); }
  LLMC_SHARED_FUNCTION Matrix strip(int rows = kChunk) { return take(rows, Team::kTiling.strip); }

  LLMC_SHARED_FUNCTION float &beta(int t) const { return vectors_(0, t); }
  LLMC_SHARED_FUNCTION float &fromStart(int t) const { return vectors_(1, t); }
  LLMC_SHARED_FUNCTION float toEnd(int j) const { return decay_(count_ - 1, j); }

  template <typename Sink>
  LLMC_SHARED_FUNCTION void multiplyStrip(Matrix left, Matrix right, int depth, Sink sink) {
    team_.multiply(count_, columns_, depth, left, right, sink);
  }

  LLMC_SHARED_FUNCTION void setState(Matrix to) {
    if (to.data)
      team_.forEach(keyDim_, columns_, [&](int i, int c) { state_(i, c) = to(i, c); });
    else
      team_.forEach(keyDim_, columns_, [&](int i, int c) { state_(i, c) = 0; });
  }

  /// Computes D, e, G and X for the chunk from the token `first` on.
  LLMC_SHARED_FUNCTION void enter(const Inputs &inputs, int first, int tokens) {
    in_ = inputs.from(first);
    count_ = tokens - first < kChunk ? tokens - first : kChunk;
    in_.key = team_.stage(in_.key, count_, keyDim_, 0);
    const Matrix rates = vectors_.from(2);
    team_.forEach(1, count_, [&](int, int t) {
      rates(0, t) = LLMC_SHARED_EXP(in_.logDecay(t));
      beta(t) = in_.beta(t);
    });
    // As products. Differences of summed logarithms would lose the weak decays after a strong one.
    team_.forEach(1, count_, [&](int, int j) {
      float decay = 1;
      for (int t = 0; t < count_; ++t) {
        decay *= t > j ? rates(0, t) : 1;
        decay_(t, j) = t < j ? 0 : decay;
      }
    });
    team_.forEach(1, count_, [&](int, int t) { fromStart(t) = rates(0, 0) * decay_(t, 0); });
    team_.multiply(count_, count_, keyDim_, in_.key, in_.key.transposed(),
                   [&](int t, int j, float sum) { gram_(t, j) = j < t ? sum * decay_(t, j) : 0; });
    team_.forEach(count_, kChunk, [&](int t, int j) { inverse_(t, j) = t == j ? 1 : 0; });
    for (int j = 0; j + 1 < count_; ++j)
      team_.forEach(count_ - j - 1, kChunk, [&](int below, int c) {
        inverse_(j + 1 + below, c) -= gram_(j + 1 + below, j) * beta(j) * inverse_(j, c);
      });
  }

  /// Computes e * K S and U, and shows `keep` each element of U before beta scales it.
  template <typename Sink>
  LLMC_SHARED_FUNCTION void solve(Matrix state, Sink keep) {
    multiplyStrip(in_.key, state, keyDim_, [&](int t, int c, float sum) {
      held_(t, c) = fromStart(t) * sum;
      spare_(t, c) = in_.value(t, c) - fromStart(t) * sum;
    });
    multiplyStrip(inverse_, spare_, count_, [&](int t, int c, float sum) {
      keep(t, c, sum);
      written_(t, c) = beta(t) * sum;
    });
  }

  /// Computes P.
  LLMC_SHARED_FUNCTION void score() {
    in_.query = team_.stage(in_.query, count_, keyDim_, 1);
    team_.multiply(
        count_, count_, keyDim_, in_.query, in_.key.transposed(),
        [&](int t, int j, float sum) { scores_(t, j) = j > t ? 0 : sum * decay_(t, j); });
  }

  LLMC_SHARED_FUNCTION void advance() {
    team_.forEach(count_, columns_,
                  [&](int t, int c) { spare_(t, c) = toEnd(t) * written_(t, c); });
    const float kept = fromStart(count_ - 1);
    team_.multiply(keyDim_, columns_, count_, in_.key.transposed(), spare_,
                   [&](int i, int c, float sum) { state_(i, c) = kept * state_(i, c) + sum; });
  }

  Team &team_;
  float *free_;
  int keyDim_, columns_ = 0, count_ = 0;
  Inputs in_ = {}; ///< From the chunk's first token on.
  Matrix state_;
  Matrix decay_, gram_, scores_, inverse_, vectors_;
  Matrix held_, written_, spare_;
};

} // namespace llmc::delta
