// The prebuilt CPU kernels. Each picks the host's best instruction set when it runs.
#pragma once

#include "kernels/cpu/Workers.h"

#include <span>
#include <string_view>

namespace llmc::cpu {

struct Kernel {
  std::string_view name;
  void (*run)(const uint64_t *arguments, Workers &workers);
  size_t fixedArguments;
  bool hasEpilogue; ///< Then the last fixed word counts those that follow.

  /// How many arguments a call that starts with these must have.
  size_t argumentsNeeded(std::span<const uint64_t> arguments) const {
    return fixedArguments +
           (hasEpilogue && arguments.size() >= fixedArguments ? arguments[fixedArguments - 1] : 0);
  }
};

/// Null if there is none.
const Kernel *findKernel(std::string_view name);

void runMatmul(const uint64_t *arguments, Workers &workers);
void runGroupedMatmul(const uint64_t *arguments, Workers &workers);
void runAttention(const uint64_t *arguments, Workers &workers);
void runDeltaRule(const uint64_t *arguments, Workers &workers);
void runSampling(const uint64_t *arguments, Workers &workers);
void runRouting(const uint64_t *arguments, Workers &workers);
void runInterleave(const uint64_t *arguments, Workers &workers);

void runTransposedMatmul(const uint64_t *arguments, Workers &workers);
void runGroupedTransposedMatmul(const uint64_t *arguments, Workers &workers);
void runOuterProduct(const uint64_t *arguments, Workers &workers);
void runGroupedOuterProduct(const uint64_t *arguments, Workers &workers);
void runColumnSum(const uint64_t *arguments, Workers &workers);
void runScatter(const uint64_t *arguments, Workers &workers);
void runPackedAttention(const uint64_t *arguments, Workers &workers);
void runAttentionGradient(const uint64_t *arguments, Workers &workers);
void runDeltaRuleGradient(const uint64_t *arguments, Workers &workers);
void runHeadLoss(const uint64_t *arguments, Workers &workers);
void runSquareSum(const uint64_t *arguments, Workers &workers);
void runAdamW(const uint64_t *arguments, Workers &workers);

} // namespace llmc::cpu
