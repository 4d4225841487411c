// The backward pass of DeltaRule.h. It runs forward once more to find each chunk's first state, and
// then goes back through the chunks. With dS the gradient of S', and W = X (V - e * K S):
//   dU = P^T dO + f * K dS       dV = X^T (beta * dU)       dbeta = sum((dU - G^T dV) * W)
//   A = dO U^T * D               B = -dV U^T * D, below the diagonal
//   dQ = e * dO S^T + A K        dK = f * U dS^T - e * dV S^T + A^T Q + (B + B^T) K
//   dS before the chunk = e[last] dS + Q^T (e * dO) - K^T (e * dV)
// A token's log decay gets the gradient of every decay that it is a factor of.
#pragma once

#include "kernels/shared/DeltaRule.h"

namespace llmc::delta {

/// The chunks that the sequences before this one have, or more.
constexpr long long chunksBefore(long long firstRow, long long sequence) {
  return firstRow / kChunk + sequence;
}

/// Takes all strips of one head back through a sequence.
template <typename Team>
class Backward : Forward<Team> {
  using Base = Forward<Team>;
  using Base::beta, Base::fromStart, Base::toEnd, Base::multiplyStrip, Base::team_, Base::keyDim_,
      Base::columns_, Base::count_, Base::in_, Base::state_, Base::decay_, Base::gram_,
      Base::scores_, Base::inverse_, Base::vectors_, Base::held_, Base::written_, Base::spare_;

public:
  LLMC_SHARED_FUNCTION Backward(Team &team, float *memory, int keyDim)
      : Base(team, memory, keyDim), ofScores_(this->square()), ofGram_(this->square()),
        ofDecay_(this->square()), unscaled_(this->strip()), ofWritten_(this->strip()),
        ofValue_(this->strip()) {}

  /// `states` has room for a strip of the state for each chunk, one below the other.
  LLMC_SHARED_FUNCTION void run(const Inputs &inputs, int tokens, int valueDim, Matrix ofOutput,
                                const Inputs &gradients, Matrix states) {
    constexpr int kStrip = Team::kTiling.strip;
    for (int first = 0; first < tokens; first += kChunk)
      clear(gradients.from(first), tokens - first < kChunk ? tokens - first : kChunk);
    for (int column = 0; column < valueDim; column += kStrip) {
      columns_ = valueDim - column < kStrip ? valueDim - column : kStrip;
      const Inputs strip = inputs.from(0, column);
      const auto stateAt = [&](int first) { return states.from(1LL * (first / kChunk) * keyDim_); };
      this->setState({});
      int first = 0;
      for (; first < tokens; first += kChunk) {
        const Matrix saved = stateAt(first);
        team_.forEach(keyDim_, columns_, [&](int i, int c) { saved(i, c) = state_(i, c); });
        this->enter(strip, first, tokens);
        this->solve(state_, [](int, int, float) {});
        this->advance();
      }
      // From here on, `state_` is dS.
      this->setState({});
      while ((first -= kChunk) >= 0) {
        this->enter(strip, first, tokens);
        differentiate(stateAt(first), ofOutput.from(first, column), gradients.from(first, column));
      }
    }
  }

private:
  /// What a token's e[t], or its f[t], times its gradient comes to.
  LLMC_SHARED_FUNCTION float &ofFromStart(int t) const { return vectors_(2, t); }
  LLMC_SHARED_FUNCTION float &ofToEnd(int t) const { return vectors_(3, t); }

  LLMC_SHARED_FUNCTION float dotRows(Matrix left, Matrix right, int row) const {
    return team_.dot(&left(row), &right(row), columns_);
  }

  /// The strips add to these.
  LLMC_SHARED_FUNCTION void clear(const Inputs &to, int tokens) {
    team_.forEach(tokens, keyDim_, [&](int t, int i) { to.query(t, i) = to.key(t, i) = 0; });
    team_.forEach(tokens, 1, [&](int t, int) { to.logDecay(t) = to.beta(t) = 0; });
  }

  LLMC_SHARED_FUNCTION void differentiate(Matrix state, Matrix ofOutput, const Inputs &to) {
    this->solve(state, [&](int t, int c, float value) { unscaled_(t, c) = value; });
    this->score();
    findValueGradient(state, ofOutput, to);
    findDecayGradient(state, ofOutput, to);
    findKeyGradients(state, ofOutput, to);

    const float kept = fromStart(count_ - 1);
    team_.forEach(count_, columns_, [&](int t, int c) {
      spare_(t, c) = fromStart(t) * ofOutput(t, c);
      ofValue_(t, c) *= fromStart(t);
    });
    team_.multiply(keyDim_, columns_, count_, in_.query.transposed(), spare_,
                   [&](int i, int c, float sum) { state_(i, c) = kept * state_(i, c) + sum; });
    team_.multiply(keyDim_, columns_, count_, in_.key.transposed(), ofValue_,
                   [&](int i, int c, float sum) { state_(i, c) -= sum; });
  }

  /// And beta's.
  LLMC_SHARED_FUNCTION void findValueGradient(Matrix state, Matrix ofOutput, const Inputs &to) {
    multiplyStrip(in_.key, state_, keyDim_,
                  [&](int t, int c, float sum) { ofWritten_(t, c) = toEnd(t) * sum; });
    multiplyStrip(in_.query, state, keyDim_,
                  [&](int t, int c, float sum) { spare_(t, c) = fromStart(t) * sum; });
    team_.forEach(count_, 1, [&](int t, int) {
      ofToEnd(t) = dotRows(ofWritten_, written_, t);
      ofFromStart(t) = dotRows(ofOutput, spare_, t);
    });
    multiplyStrip(scores_.transposed(), ofOutput, count_, [&](int t, int c, float sum) {
      ofWritten_(t, c) += sum;
      spare_(t, c) = beta(t) * ofWritten_(t, c);
    });
    multiplyStrip(inverse_.transposed(), spare_, count_,
                  [&](int t, int c, float sum) { to.value(t, c) = ofValue_(t, c) = sum; });
    multiplyStrip(gram_.transposed(), ofValue_, count_,
                  [&](int t, int c, float sum) { ofWritten_(t, c) -= sum; });
    team_.forEach(count_, 1, [&](int t, int) {
      to.beta(t) += dotRows(ofWritten_, unscaled_, t);
      ofFromStart(t) -= dotRows(ofValue_, held_, t);
    });
  }

  /// Also leaves A and B.
  LLMC_SHARED_FUNCTION void findDecayGradient(Matrix state, Matrix ofOutput, const Inputs &to) {
    team_.multiply(count_, count_, columns_, ofOutput, written_.transposed(),
                   [&](int t, int j, float sum) {
                     ofScores_(t, j) = sum * decay_(t, j);
                     ofDecay_(t, j) = sum * scores_(t, j);
                   });
    team_.multiply(count_, count_, columns_, ofValue_, written_.transposed(),
                   [&](int t, int j, float sum) {
                     ofGram_(t, j) = j < t ? -sum * decay_(t, j) : 0;
                     ofDecay_(t, j) -= sum * gram_(t, j);
                   });
    // Row t becomes, for each token i up to t, the sum for the decays that span i and end at t.
    team_.forEach(count_, 1, [&](int t, int) {
      float sum = ofFromStart(t);
      for (int i = t; i < keyDim_; i += count_)
        spare_(t) = (i > t ? spare_(t) : 0) + dotRows(state, state_, i);
      for (int i = 0; i <= t; ++i) {
        const float own = ofDecay_(t, i);
        ofDecay_(t, i) = sum;
        sum += own;
      }
    });
    team_.forEach(count_, 1, [&](int i, int) {
      float sum = 0;
      for (int t = 0; t < count_; ++t)
        sum += (t < i ? ofToEnd(t) : ofDecay_(t, i)) +
               (t < keyDim_ ? fromStart(count_ - 1) * spare_(t) : 0);
      to.logDecay(i) += sum;
    });
  }

  /// The queries' too.
  LLMC_SHARED_FUNCTION void findKeyGradients(Matrix state, Matrix ofOutput, const Inputs &to) {
    const auto add = [&](Matrix sums, Matrix left, Matrix right, int depth, auto factorOf) {
      team_.multiply(count_, keyDim_, depth, left, right,
                     [&](int t, int i, float sum) { sums(t, i) += factorOf(t) * sum; });
    };
    const auto one = [](int) { return 1.0F; };
    add(to.query, ofOutput, state.transposed(), columns_, [&](int t) { return fromStart(t); });
    add(to.query, ofScores_, in_.key, count_, one);
    add(to.key, written_, state_.transposed(), columns_, [&](int t) { return toEnd(t); });
    add(to.key, ofValue_, state.transposed(), columns_, [&](int t) { return -fromStart(t); });
    add(to.key, ofScores_.transposed(), in_.query, count_, one);
    team_.forEach(count_, count_,
                  [&](int t, int j) { ofDecay_(t, j) = ofGram_(t, j) + ofGram_(j, t); });
    add(to.key, ofDecay_, in_.key, count_, one);
  }

  Matrix ofScores_, ofGram_, ofDecay_;
  Matrix unscaled_, ofWritten_, ofValue_;
};

} // namespace llmc::delta
