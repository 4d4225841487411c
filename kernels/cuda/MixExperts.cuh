// An expert matmul's epilogue that also adds up each token's assignments by their weights.
#pragma once

#include "kernels/cuda/Reduce.cuh"

namespace llmc {

struct MixShape {
  int chosen, pairs; ///< Assignments of a token, and pairs of columns.
  bool addsResidual;
};

/// The last of a token's assignments to finish a pair of columns adds them up, always in the same
/// order. The operands are
///   sums      [rows, chosen, columns] f32;
///   weights   [rows, chosen] f32;
///   output    [rows, columns] f32, and any residual like it;
///   arrivals  [rows, pairs], zero before and after.
template <MixShape kShape>
LLMC_DEVICE void mixExperts(void *const *operands, int assignment, int pair, float2 own) {
  const int row = assignment / kShape.chosen, place = row * kShape.pairs + pair;
  float2 *sums = static_cast<float2 *>(operands[0]) + pair;
  const float *weights = static_cast<const float *>(operands[1]);
  sums[assignment * kShape.pairs] = own;
  if (!threadArrivesLast(static_cast<unsigned *>(operands[3 + kShape.addsResidual]) + place,
                         kShape.chosen))
    return;
  float2 mixed = {0, 0};
#pragma unroll
  for (int index = 0; index < kShape.chosen; ++index) {
    const float weight = weights[row * kShape.chosen + index];
    const float2 sum = sums[(row * kShape.chosen + index) * kShape.pairs];
    mixed = {mixed.x + sum.x * weight, mixed.y + sum.y * weight};
  }
  if constexpr (kShape.addsResidual) {
    const float2 residual = static_cast<const float2 *>(operands[3])[place];
    mixed = {residual.x + mixed.x, residual.y + mixed.y};
  }
  static_cast<float2 *>(operands[2])[place] = mixed;
}

} // namespace llmc
