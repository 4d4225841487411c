// The rows of StepRole::SeenTokens, each a bit set over the vocabulary.
#pragma once

#include "runtime/artifact/Artifact.h"

namespace llmc {

/// The most drafts that a sequence brings to one step.
inline constexpr int64_t kMaxDrafts = 15;

/// First come what each batch slot has seen, and then what each may not pick. The spare rows after
/// those last for one step. They hold the same, and biases, for the picks that come before drafts.
struct TokenSets {
  explicit TokenSets(const Artifact &artifact)
      : words(std::max<int64_t>(ceilDiv(artifact.vocabulary, 32), 1)),
        firstSpare(2 * artifact.maxBatch),
        end(firstSpare + kMaxDrafts * (2 + rowsForBiases(std::min<int64_t>(artifact.vocabulary,
                                                                           kMaxLogitBiases)))) {}

  int64_t rowsForBiases(int64_t count) const { return ceilDiv(2 * count, words); }

  int64_t words; ///< In a row.
  int64_t firstSpare, end;
};

} // namespace llmc
