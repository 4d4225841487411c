// A function of attention's scores that depends on all of its arguments, and hides some keys.
#pragma once

#include "kernels/problems/KernelLibrary.h"

#include <cmath>

namespace llmc::test {

/// Keys this far from their query are hidden.
inline constexpr int kHiddenDistance = 2;

inline double testScore(double score, double query, double key, double head) {
  return query - key == kHiddenDistance ? -INFINITY : score * head + (2 * key - query) / 256;
}

/// With sinks. The CPU's function is in code/TestCode.cpp.
inline ScoreOptions testScoreOptions(bool onCuda) {
  return {true, true, !onCuda ? "test_scores" : R"(
__device__ __forceinline__ void rescore(void *const *operands, float score, float query, float key,
                                        float head) {
  const bool isHidden = query - key == 2 || key > query;
  *static_cast<float *>(operands[0]) = isHidden ? -infinity() : score * head + (2 * key - query) / 256;
  *static_cast<float *>(operands[1]) = isHidden ? infinity() : head;
}
)"};
}

} // namespace llmc::test
