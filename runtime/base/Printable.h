// Names come from models and files, and must not be able to steer the terminal.
#pragma once

#include <string>
#include <string_view>

namespace llmc {

/// `text` with a question mark for each control character (C0, DEL and C1) that is not among those
/// `kept`, and for each byte that is not UTF-8.
std::string printable(std::string_view text, std::string_view kept = "");

/// The same JSON, with escapes for DEL and C1, which JSON's writers leave as they are.
std::string printableJson(std::string_view json);

/// A printable message, in which the lines of a quoted log are joined.
std::string printableLine(std::string message);

} // namespace llmc
