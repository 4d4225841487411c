// Shows the place in a file that an error is about.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace llmc {

/// Line `line` of `text`, and under it a caret at byte `column`, both counted from 1. A long line
/// is cut to the part around the caret. Empty if there is no such place.
std::string sourceExcerpt(std::string_view text, size_t line, size_t column);

} // namespace llmc
