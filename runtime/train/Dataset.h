// Training data as tokens, and how a file becomes that.
#pragma once

#include "runtime/collectives/Ranks.h"
#include "runtime/train/data/DataOptions.h"

#include <cstdint>
#include <span>
#include <vector>

namespace llmc {

/// The tokens from `begin` up to `end` are context, as a question between two answers is.
struct Gap {
  int64_t begin, end;
};

/// One sequence. Each token but the last is an input, whose target is the token after it.
struct Example {
  std::span<const int32_t> tokens;
  int64_t firstTarget = 1;   ///< Earlier tokens are context, and carry no loss.
  std::span<const Gap> gaps; ///< After the first target, and in order.
  uint64_t noise = 0;        ///< What its dropout is drawn from in one step. 0 is none.

  int64_t inputs() const { return std::ssize(tokens) - 1; }
  int64_t targets() const {
    int64_t count = std::ssize(tokens) - firstTarget;
    for (const Gap &gap : gaps)
      count -= gap.end - gap.begin;
    return count;
  }
};

class Dataset {
public:
  /// Copies `example`, which has a target. One that `continues` the last, as a later turn of a
  /// conversation does, is of the same group.
  void add(const Example &example, bool continues = false);
  /// Adds running text as examples of up to `maxInputs`. Each starts with the last token of the one
  /// before, so that every token is a target once.
  void addInPieces(std::vector<int32_t> tokens, int64_t maxInputs);

  /// Makes it a copy of rank 0's. All ranks call this.
  void broadcast(const Ranks &ranks);

  int64_t size() const { return std::ssize(rows_); }
  Example operator[](int64_t index) const;
  /// Numbered from 0, in order. A group is held out whole or not at all.
  int64_t groupOf(int64_t index) const { return rows_[index].group; }
  int64_t groups() const { return rows_.empty() ? 0 : rows_.back().group + 1; }
  int64_t targets() const;
  /// Whether any row has several answers of a conversation.
  bool joinsAnswers() const { return !gaps_.empty(); }
  /// A hash of the contents, the same on every machine.
  uint64_t fingerprint() const;

private:
  struct Row {
    int64_t start, length, firstTarget, group;
    int64_t firstGap = 0, gaps = 0;
  };
  std::vector<int32_t> tokens_;
  std::vector<Row> rows_;
  std::vector<Gap> gaps_;
};

/// docs/training.md has the forms of files and rows. The result is never empty.
Result<Dataset> readDataset(const DataOptions &options);

} // namespace llmc
