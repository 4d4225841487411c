#include "runtime/text/jinja/Numbers.h"

#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Operators.h"
#include "runtime/text/jinja/Strings.h"

#include <utf8proc.h>

#include <charconv>
#include <cmath>

namespace llmc::jinja {
namespace {

bool isDigit(char32_t code) { return code >= '0' && code <= '9'; }

/// Without what Python allows and from_chars does not: white space, a plus and underscores.
std::string plainNumber(std::string_view text) {
  const std::u32string codes = toCodePoints(stripRight(stripLeft(text)));
  std::string plain;
  for (size_t at = 0; at < codes.size(); ++at) {
    const char32_t code = codes[at], next = codes[at + 1];
    if (!isDigit(code) && utf8proc_category(static_cast<int32_t>(code)) == UTF8PROC_CATEGORY_ND)
      throw Error("the digits of {} are not supported", excerpt(text));
    const bool skipped = at == 0 ? code == '+' && next != '-'
                                 : code == '_' && isDigit(codes[at - 1]) && isDigit(next);
    if (!skipped)
      appendUtf8(plain, code);
  }
  return plain;
}

template <typename Number>
std::optional<Number> parseNumber(std::string_view text) {
  const std::string plain = plainNumber(text);
  const char *end = plain.data() + plain.size();
  Number number{};
  const auto parsed = std::from_chars(plain.data(), end, number);
  if (parsed.ptr != end || plain.empty() || plain.back() == ')') // As in "nan(1)".
    return std::nullopt;
  if (parsed.ec != std::errc())
    throw Error("the number {} is out of range", excerpt(text));
  return number;
}

} // namespace

std::optional<double> toFloat(const Value &value) {
  if (!value.defined())
    throw Error("expected a number, found {}", value.describe());
  if (const auto *text = value.as<std::string>())
    return parseNumber<double>(*text);
  return value.number() ? std::optional(static_cast<double>(*value.number())) : std::nullopt;
}

std::optional<int64_t> toInteger(const Value &value) {
  if (value.isInteger())
    return value.integer();
  const auto *text = value.as<std::string>();
  if (const auto integer = text ? parseNumber<int64_t>(*text) : std::nullopt)
    return integer;
  const std::optional<double> real = toFloat(value);
  if (!real || std::isnan(*real) || (text && std::isinf(*real)))
    return std::nullopt;
  return truncate(*real);
}

Value roundNumber(const Value &value, int64_t digits, const std::string &method) {
  constexpr int kExactPowersOfTen = 22;
  if (!value.number() || digits < 0 || digits > kExactPowersOfTen)
    throw Error("rounding {} to {} digits is not supported", value.describe(), digits);
  const auto number = static_cast<double>(*value.number());
  if (method == "common")
    return value.isInteger() ? Value(value.integer())
                             : *parseNumber<double>(fmt::format("{:.{}f}", number, digits));
  if (method != "floor" && method != "ceil")
    throw Error("{} is no way to round", excerpt(method));
  const double scale = std::pow(10.0, digits), scaled = number * scale;
  return static_cast<double>(truncate(method == "ceil" ? std::ceil(scaled) : std::floor(scaled))) /
         scale;
}

} // namespace llmc::jinja
