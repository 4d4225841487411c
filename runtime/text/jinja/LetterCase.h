// Python's changes of case, in which a letter can become several: "ß" in capitals is "SS".
#pragma once

#include <string>

namespace llmc::jinja {

enum class LetterCase { Lower, Upper, Capitalized, Title };

std::string changeCase(std::string_view text, LetterCase wanted);

/// `str.islower` and `str.isupper`.
bool hasCase(std::string_view text, LetterCase wanted);

} // namespace llmc::jinja
