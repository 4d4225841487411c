// The keys that rows may have, and the data's own names for them.
#pragma once

#include "runtime/train/data/DataOptions.h"

#include <span>

namespace llmc {

struct RowKey {
  const char *name;
  std::string_view shape; ///< The key that marks its shape. Empty if it goes with several.
  bool required;
};

std::span<const RowKey> rowKeys();

/// Blanks around them and the case of ASCII letters aside.
bool sameName(std::string_view left, std::string_view right);
bool hasName(std::span<const std::string> names, std::string_view name);

/// Empty if its keys go with several.
std::string_view shapeOf(const ColumnMap &columns);
/// A column of the map that a row needs and `names` lacks.
std::optional<std::string> missingColumn(const ColumnMap &columns,
                                         std::span<const std::string> names);

} // namespace llmc
