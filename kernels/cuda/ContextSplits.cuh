// Shares out the contexts of a step's tokens among blocks, in proportion to their lengths.
//
// A step has a budget of splits. With a budget of 132, a sequence of 1,024 pages beside 71 of 64
// has 18% of the pages and gets 24 splits, and each of the others gets one. So no block has much
// more to read than another, whatever the batch holds.
//
// Every block works this out for itself, from arrays that only the host writes. It may do so before
// the dependency wait.
#pragma once

#include "kernels/cuda/Attention.cuh"

namespace llmc {

/// What has splits is a token, or in split flash attention a run of one sequence's queries.
struct SplitRule {
  int warps;           ///< In a block.
  int leastPages;      ///< For each split.
  int unsplitPages;    ///< A context of no more pages takes one block, and so no second merge.
  int mostSplits;      ///< Of one token or run.
  int mostTokens;      ///< A sequence that brings more is left to another kernel.
  bool decodes;        ///< Every sequence brings one token, so that sequences are rows.
  bool picked = false; ///< As in AttentionProblem. Neighbouring picks then count as a sequence.
  int queriesPerToken = 1, queriesPerRun = 1;

  constexpr bool hasRuns() const { return queriesPerRun > 1; }
};

/// Where a row's position and batch slot are.
template <SplitRule kRule, typename T>
LLMC_DEVICE int tokenOf(const AttentionOperands<T> &operands, int row) {
  return kRule.picked ? operands.starts[row] : row;
}

struct StepExtent {
  long long rows, sequences;
  long long budget; ///< The most splits that the tokens with several have together.
};

/// One block's work: a part of the context of one token or run.
struct ContextSplit {
  int firstRow, tokens; ///< Of the sequence.
  int run;              ///< Which of the sequence's tokens or runs.
  int index, count;     ///< Among the token's splits.
  int firstSlot; ///< A token with several splits has `count` of the budget's slots from here on.

  LLMC_DEVICE int row() const { return firstRow + run; }
};

template <SplitRule kRule, typename T>
class ContextSplitter {
  static constexpr int kThreads = kRule.warps * kWarpSize;

public:
  /// The whole block calls this, and `find`.
  LLMC_DEVICE ContextSplitter(const AttentionOperands<T> &operands, const StepExtent &step)
      : operands_(operands), step_(step) {
    unsigned long long pages = 0;
#pragma unroll 1
    for (int index = threadIndex(); index < sequenceCount(); index += kThreads) {
      const Sequence sequence = sequenceAt(index);
      pages += static_cast<unsigned long long>(sequence.runs()) * sequence.pages;
    }
    pages = blockReduce<Sum, kThreads>(pages);
    splitsPerPage_ = __fdividef(step.budget, fmaxf(pages, 1));
  }

  /// Numbers the splits by token, and gives the one numbered `item`, unless there are too few.
  /// Returns how many there are. Also a barrier.
  LLMC_DEVICE int find(int item, ContextSplit &split) const {
    __shared__ ContextSplit found;
    // Splits count in the low word, and slots in the high one.
    unsigned long long earlier = 0;
#pragma unroll 1
    for (int first = 0; first < sequenceCount(); first += kThreads) {
      const Sequence sequence = sequenceAt(first + threadIndex());
      const int count = splitsOf(sequence.pages);
      const unsigned long long items = sequence.runs() * count;
      const auto sums = blockPrefixSum<kThreads>(count > 1 ? items << 32 | items : items);
      const unsigned long long before = earlier + sums.before;
      if (const unsigned place = item - static_cast<unsigned>(before); place < items) {
        const int run = kRule.decodes ? 0 : place / count;
        found = {sequence.firstRow,
                 sequence.tokens,
                 run,
                 static_cast<int>(place) - run * count,
                 count,
                 static_cast<int>(before >> 32) + run * count};
      }
      earlier += sums.total;
    }
    __syncthreads();
    const int total = static_cast<int>(earlier);
    if (item < total)
      split = found;
    return total;
  }

private:
  struct Sequence {
    int firstRow, tokens;
    int pages; ///< That its last token sees.

    LLMC_DEVICE int runs() const {
      return ceilDiv(tokens * kRule.queriesPerToken, kRule.queriesPerRun);
    }
  };

  /// Outside decoding, the padding rows count as one more.
  LLMC_DEVICE int sequenceCount() const {
    return static_cast<int>(kRule.decodes || kRule.picked ? step_.rows : step_.sequences + 1);
  }

  /// Without tokens if it is not this kernel's.
  LLMC_DEVICE Sequence sequenceAt(int index) const {
    if (index >= sequenceCount())
      return {};
    int first = index, end = index + 1;
    if constexpr (!kRule.decodes && !kRule.picked) {
      first = operands_.starts[index];
      end = index < step_.sequences ? operands_.starts[index + 1] : static_cast<int>(step_.rows);
      if (end == first || end - first > kRule.mostTokens)
        return {};
    } else if constexpr (kRule.picked && kRule.hasRuns()) {
      if (index > 0 && continuesPicks(index))
        return {};
      while (end < step_.rows && continuesPicks(end))
        ++end;
    }
    const int last = operands_.positions[tokenOf<kRule>(operands_, end - 1)];
    return {first, end - first,
            last / kPageSize - firstSeenBy(last, operands_.window) / kPageSize + 1};
  }

  /// Whether a pick is of the token after that of the pick before it.
  LLMC_DEVICE bool continuesPicks(int pick) const {
    const int token = operands_.starts[pick], previous = operands_.starts[pick - 1];
    return token == previous + 1 && operands_.batchSlots[token] == operands_.batchSlots[previous];
  }

  /// Rounding down keeps the sum within the budget.
  LLMC_DEVICE int splitsOf(int pages) const {
    if (pages <= kRule.unsplitPages)
      return 1;
    return clamp(static_cast<int>(pages * splitsPerPage_), 1,
                 min(kRule.mostSplits, ceilDiv(pages, kRule.leastPages)));
  }

  const AttentionOperands<T> &operands_;
  const StepExtent &step_;
  float splitsPerPage_;
};

/// Calls `visit(split)` for the block's splits, of which it has several if gridDim.y is too small.
/// That may come before the dependency wait.
template <SplitRule kRule, typename T, typename Visit>
LLMC_DEVICE void forEachSplit(const AttentionOperands<T> &operands, const StepExtent &step,
                              Visit visit) {
  releaseNextKernel();
  const ContextSplitter<kRule, T> splitter(operands, step);
#pragma unroll 1
  for (int item = blockIdx.y, items = item + 1; item < items; item += gridDim.y) {
    ContextSplit split;
    items = splitter.find(item, split);
    if (item < items)
      visit(split);
  }
  waitForEarlierKernels();
}

} // namespace llmc
