// How the flash attention kernels share out a step's heads among their blocks.
#pragma once

#include "kernels/cuda/Attention.cuh"

namespace llmc {

/// Neighbouring heads of one sequence and one KV head. A token has `kGroup` of them, so they are
/// numbered token * kGroup + head in the group.
template <AttentionShape kShape, int kGroup>
struct HeadRun {
  static constexpr int kHeadsPerToken = kGroup;
  int kvHead;
  int firstRow, tokens; ///< Of their sequence.
  int first;            ///< Within that sequence.
  int count;            ///< Not positive for a spare block.

  /// Sequence s has the blocks from `starts[s] * kGroup / length + s` on, which are always enough.
  /// The padding rows count as one more sequence.
  LLMC_DEVICE static HeadRun find(const int *starts, int sequences, int rows, int length, int block,
                                  int kvHead) {
    const auto firstBlockOf = [&](int sequence) {
      return starts[sequence] * kGroup / length + sequence;
    };
    int sequence = 0;
    for (int highest = sequences; sequence < highest;) {
      const int middle = (sequence + highest + 1) / 2;
      if (firstBlockOf(middle) <= block)
        sequence = middle;
      else
        highest = middle - 1;
    }
    const int tokens = (sequence < sequences ? starts[sequence + 1] : rows) - starts[sequence];
    const int first = (block - firstBlockOf(sequence)) * length;
    return {kvHead, starts[sequence], tokens, first, min(tokens * kGroup - first, length)};
  }

  /// Where the run's head number `head` is in an array [rows, kvHeads, kGroup].
  LLMC_DEVICE size_t indexOf(int head) const {
    const unsigned inSequence = first + head;
    return (size_t(firstRow + inSequence / kGroup) * kShape.kvHeads + kvHead) * kGroup +
           inSequence % kGroup;
  }

  /// Its number among all of its token's heads.
  LLMC_DEVICE int headOf(int head) const { return kvHead * kGroup + (first + head) % kGroup; }

  /// The elements in a row of an array whose HeadColumns give `rowWidth`.
  static constexpr int strideOf(int rowWidth) {
    return rowWidth ? rowWidth : kShape.kvHeads * kGroup * kShape.headDim;
  }
  /// Where that head's elements start.
  LLMC_DEVICE size_t offsetOf(int head, int rowWidth = 0) const {
    const unsigned inSequence = first + head;
    return size_t(firstRow + inSequence / kGroup) * strideOf(rowWidth) +
           (kvHead * kGroup + inSequence % kGroup) * kShape.headDim;
  }
};

template <AttentionShape kShape>
using QueryRun = HeadRun<kShape, kShape.group>;

/// Counted in queries, a key is seen from 0 to `reachOf(window) - 1` places after its own token's
/// first.
template <int kGroup>
LLMC_DEVICE int reachOf(long long window) {
  return static_cast<int>(min(window * kGroup, 0x7fffffffLL));
}

} // namespace llmc
