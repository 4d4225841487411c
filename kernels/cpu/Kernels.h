// The prebuilt CPU kernels. Each picks the host's best instruction set when it runs.
#pragma once

#include "kernels/cpu/Workers.h"

#include <span>
#include <string_view>

namespace llmc::cpu {

struct Kernel {
  std::string_view name;
  void (*run)(const uint64_t *words, Workers &workers);
  size_t fixedWords;
  bool hasEpilogue; ///< Then the last fixed word counts those that follow.

  /// How many words a call that starts with these must have.
  size_t wordsNeeded(std::span<const uint64_t> words) const {
    return fixedWords + (hasEpilogue && words.size() >= fixedWords ? words[fixedWords - 1] : 0);
  }
};

/// Null if there is none.
const Kernel *findKernel(std::string_view name);

void runProduct(const uint64_t *words, Workers &workers);
void runGroupedProduct(const uint64_t *words, Workers &workers);
void runAttention(const uint64_t *words, Workers &workers);
void runSampling(const uint64_t *words, Workers &workers);
void runRouting(const uint64_t *words, Workers &workers);
void runInterleave(const uint64_t *words, Workers &workers);

void runTransposedProduct(const uint64_t *words, Workers &workers);
void runGroupedTransposedProduct(const uint64_t *words, Workers &workers);
void runOuterProduct(const uint64_t *words, Workers &workers);
void runGroupedOuterProduct(const uint64_t *words, Workers &workers);
void runColumnSum(const uint64_t *words, Workers &workers);
void runScatter(const uint64_t *words, Workers &workers);
void runPackedAttention(const uint64_t *words, Workers &workers);
void runAttentionGradient(const uint64_t *words, Workers &workers);
void runHeadLoss(const uint64_t *words, Workers &workers);
void runSquareSum(const uint64_t *words, Workers &workers);
void runAdamW(const uint64_t *words, Workers &workers);

} // namespace llmc::cpu
