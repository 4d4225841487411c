// Reads the rows of a JSON file one at a time.
#pragma once

#include "runtime/base/Json.h"
#include "runtime/train/data/TextFile.h"

#include <functional>

namespace llmc {

/// `place` is for messages, such as "line 3".
using TakeRow = std::function<Status(const OrderedJson &row, const std::string &place)>;

/// Whether a file that has no telling name starts as JSON rows do.
bool startsAsJson(std::string_view start);

/// JSON Lines, a list, or objects that each take several lines.
Status readJsonRows(TextFile &file, const TakeRow &take);

} // namespace llmc
