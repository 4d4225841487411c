// How to read training data.
#pragma once

#include "runtime/text/TextSource.h"
#include "runtime/text/WallClock.h"

#include <functional>
#include <map>
#include <vector>

namespace llmc {

enum class DataFormat : uint8_t { Unstated, Json, Table, Text };

/// From a key of the standard rows, such as "prompt", to the data's own name for it.
using ColumnMap = std::map<std::string, std::string, std::less<>>;

/// Reads "prompt=question,completion=answer".
Result<ColumnMap> parseColumns(std::string_view text);

struct DataOptions {
  std::vector<std::string> files; ///< "-" is standard input.
  DataFormat format = DataFormat::Unstated;
  ColumnMap columns;
  TextSource text; ///< May be empty if no text is given.
  int64_t vocabulary = 0;
  int64_t maxInputs = 0; ///< In one example.
  bool chat = false;     ///< A prompt is a user's message, and its completion the assistant's.
  std::optional<std::string> system; ///< Opens each conversation that has no system message.
  WallClock clock = localNow;        ///< For a template that shows the date.
  bool skipLongRows = false;
  bool rowForEachTurn = false; ///< For a run that was started so.
  bool flagsMustApply = true;  ///< To some row: `chat`, `system` and `columns`.
  std::function<void(const std::string &)> warn = [](const std::string &) {};
};

} // namespace llmc
