// Cutting, joining and searching text as Python's str does. All text is valid UTF-8.
#pragma once

#include "runtime/text/jinja/Value.h"

namespace llmc::jinja {

std::u32string toCodePoints(std::string_view text);
int64_t countCharacters(std::string_view text);

/// As `str.isspace` has it.
bool isSpace(char32_t code);

/// Without `characters` these remove white space.
std::string_view stripLeft(std::string_view text, const Value &characters = nullptr);
std::string_view stripRight(std::string_view text, const Value &characters = nullptr);

/// The offset of the first `part`, or npos. Unlike `find`, it takes linear time.
size_t search(std::string_view text, std::string_view part);

/// A `separator` of none is any white space. A negative `limit` is no limit.
std::vector<std::string> split(std::string_view text, const Value &separator, int64_t limit);
std::vector<std::string> splitFromRight(std::string_view text, const Value &separator,
                                        int64_t limit);
std::vector<std::string> splitLines(std::string_view text, bool keepEnds);

std::string join(const std::vector<std::string> &parts, std::string_view separator);
std::string replace(std::string_view text, const std::string &from, std::string_view to,
                    int64_t limit);
std::string repeat(std::string_view text, int64_t count);
/// An indentation, which is given as text or as a count of spaces.
std::string margin(const Value &width);

/// `value` as text, escaped for HTML unless it is markup.
std::string escapeHtml(const Value &value);

} // namespace llmc::jinja
