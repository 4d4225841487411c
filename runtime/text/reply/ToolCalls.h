// Reads the calls that a model has written.
#pragma once

#include "runtime/text/reply/ReplySyntax.h"

#include <optional>
#include <vector>

namespace llmc {

struct ToolCall {
  std::string name;
  std::string arguments; ///< A JSON object.

  bool operator==(const ToolCall &) const = default;
};

/// `body` is what stands between a call's marks. Nothing if it is not in the format's notation.
std::optional<std::vector<ToolCall>> readToolCalls(std::string_view body,
                                                   const ReplySyntax &syntax);

/// The same for Python's notation alone.
std::optional<std::vector<ToolCall>> readPythonCalls(std::string_view body);

} // namespace llmc
