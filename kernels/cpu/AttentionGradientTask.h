// The work that attention's backward pass hands to one thread.
#pragma once

#include "kernels/cpu/TrainingArguments.h"

namespace llmc::cpu {

/// One sequence and KV head, and of its tiles of keys every `shares`-th, from number `share` on.
struct AttentionGradientTask {
  const AttentionGradientArguments &arguments;
  int64_t firstRow, tokens, kvHead;
  int64_t share, shares;
  float *queryGradient; ///< [rows, heads, headDim]; receives what these keys contribute.
};

void differentiateAttention(const AttentionGradientTask &task, float *workspace);

} // namespace llmc::cpu
