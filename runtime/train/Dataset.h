// Training data as tokens, and how a file becomes that.
#pragma once

#include "runtime/collectives/Ranks.h"
#include "runtime/text/TextSource.h"
#include "runtime/text/WallClock.h"

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <vector>

namespace llmc {

/// One sequence. Each token but the last is an input, whose target is the token after it.
struct Example {
  std::span<const int32_t> tokens;
  int64_t firstTarget = 1; ///< Earlier tokens are context, and carry no loss.

  int64_t inputs() const { return std::ssize(tokens) - 1; }
  int64_t targets() const { return std::ssize(tokens) - firstTarget; }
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
  /// A hash of the contents, the same on every machine.
  uint64_t fingerprint() const;

private:
  struct Row {
    int64_t start, length, firstTarget, group;
  };
  std::vector<int32_t> tokens_;
  std::vector<Row> rows_;
};

struct DataOptions {
  std::filesystem::path file;
  TextSource text; ///< May be empty if no text is given.
  int64_t vocabulary = 0;
  int64_t maxInputs = 0; ///< In one example.
  bool chat = false;     ///< A prompt is a user's message, and its completion the assistant's.
  std::optional<std::string> system; ///< Opens each conversation that has no system message.
  WallClock clock = localNow;        ///< For a template that shows the date.
  bool skipLongRows = false;
  std::function<void(const std::string &)> warn;
};

/// Reads plain text or JSON Lines; docs/training.md has the forms. The result is never empty.
Result<Dataset> readDataset(const DataOptions &options);

} // namespace llmc
