#include "runtime/text/jinja/Formatting.h"

#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Operators.h"
#include "runtime/text/jinja/Printing.h"
#include "runtime/text/jinja/Strings.h"

#include <algorithm>
#include <cmath>

namespace llmc::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";

/// How to write one value.
struct Field {
  std::string fill = " ";
  char align = '\0';     ///< One of "<>^", or '=' to pad between the sign and the digits.
  std::string_view plus; ///< The sign of a number that is not negative.
  int64_t width = 0;
  std::optional<int64_t> precision;
  char type = '\0';
};

bool isAmong(char character, std::string_view set) { return set.find(character) != set.npos; }

/// Takes the next character if it is one of `set`; zero otherwise.
char take(std::string_view &rest, std::string_view set) {
  if (rest.empty() || !isAmong(rest.front(), set))
    return '\0';
  const char taken = rest.front();
  rest.remove_prefix(1);
  return taken;
}

int64_t takeNumber(std::string_view &rest) {
  int64_t number = 0;
  while (const char digit = take(rest, kDigits))
    checkSize(number = number * 10 + (digit - '0'));
  return number;
}

[[noreturn]] void refuse(const Value &pattern) {
  throw Error("the format {} is not supported", excerpt(pattern.string()));
}

std::string pad(const std::string &sign, const std::string &text, const Field &field, char align) {
  const int64_t room = field.width - std::ssize(sign) - countCharacters(text);
  if (align == '=')
    return sign + repeat(field.fill, room) + text;
  const int64_t before = align == '>' ? room : align == '^' ? room / 2 : 0;
  return repeat(field.fill, before) + sign + text + repeat(field.fill, room - before);
}

std::string writeText(std::string text, const Field &field) {
  if (field.precision)
    text = getSlice(text, nullptr, *field.precision, nullptr).string();
  return pad("", text, field, field.align);
}

std::string writeNumber(const Value &value, const Field &field) {
  constexpr int64_t kMaxPrecision = 100;
  const bool real = isAmong(field.type, "efg");
  if (!value.number() || !std::isfinite(*value.number()) ||
      field.precision > (real ? kMaxPrecision : -1))
    throw Error("cannot format {} in this way", value.describe());
  const long double size = std::abs(*value.number());
  const std::string digits =
      real
          ? fmt::format(fmt::runtime(std::string("{:.{}") + field.type + "}"),
                        static_cast<double>(size), field.precision.value_or(6))
          : fmt::format(fmt::runtime(std::string("{:") + field.type + "}"),
                        static_cast<uint64_t>(std::abs(static_cast<long double>(value.integer()))));
  return pad(std::string(std::signbit(*value.number()) ? "-" : field.plus), digits, field,
             field.align ? field.align : '>');
}

/// What follows a "%" and its key.
Field takePercentField(std::string_view &rest) {
  Field field{.align = '>'};
  std::string flags;
  while (const char flag = take(rest, "-+ 0"))
    flags += flag;
  field.width = takeNumber(rest);
  if (take(rest, "."))
    field.precision = takeNumber(rest);
  field.type = take(rest, "srdixXoefg");
  field.plus = isAmong('+', flags) ? "+" : isAmong(' ', flags) ? " " : "";
  if (isAmong('-', flags)) {
    field.align = '<';
  } else if (isAmong('0', flags) && !isAmong(field.type, "sr")) {
    field.fill = "0";
    field.align = '=';
  }
  return field;
}

/// What follows the ":" in braces.
Field takeBraceField(std::string_view &rest, bool numeric) {
  Field field;
  const size_t first = firstCharacter(rest).length;
  const bool hasFill = first < rest.size() && isAmong(rest[first], "<>^=");
  if (hasFill) {
    field.fill = rest.substr(0, first);
    rest.remove_prefix(first);
  }
  field.align = take(rest, numeric ? "<>^=" : "<>^");
  const char sign = take(rest, numeric ? "+- " : "");
  field.plus = sign == '+' ? "+" : sign == ' ' ? " " : "";
  if (!hasFill && take(rest, "0")) {
    field.fill = "0";
    field.align = field.align || !numeric ? field.align : '=';
  }
  field.width = takeNumber(rest);
  if (rest.size() > 1 && isAmong(rest[1], kDigits) && take(rest, "."))
    field.precision = takeNumber(rest);
  field.type = take(rest, numeric ? "dxXobefg" : "s");
  return field;
}

/// `rest` is what follows the name in braces.
std::string writeInBraces(Value value, std::string_view rest, const Value &pattern) {
  if (rest.starts_with("!s") || rest.starts_with("!r")) {
    value = rest[1] == 's' ? toText(value) : toRepr(value);
    rest.remove_prefix(2);
  }
  if (rest.empty() || rest == ":")
    return toText(value);
  if (!take(rest, ":"))
    refuse(pattern);
  Field field = takeBraceField(rest, value.number().has_value());
  if (!rest.empty() || (value.as<double>() && !field.type))
    refuse(pattern);
  field.type = field.type ? field.type : 'd';
  return value.number() ? writeNumber(value, field) : writeText(value.string(), field);
}

} // namespace

std::string formatWithPercent(const Value &pattern, const Value &values) {
  if (pattern.isMarkup())
    refuse(pattern);
  const List positional = values.is(Sequence::Tuple) ? values.items() : List(1, values);
  size_t used = 0;
  std::string out;
  std::string_view rest = pattern.string();
  for (size_t at; (at = rest.find('%')) != rest.npos; checkSize(out.size())) {
    out += rest.substr(0, at);
    rest.remove_prefix(at + 1);
    if (take(rest, "%")) {
      out += '%';
      continue;
    }
    const Value *value = used < positional.size() ? &positional[used] : nullptr;
    ++used;
    if (take(rest, "(")) {
      const std::string_view key = rest.substr(0, rest.find(')'));
      value = values.mapping().find(std::string(key));
      rest.remove_prefix(key.size());
      take(rest, ")");
    }
    Field field = takePercentField(rest);
    // Each use prints the whole value, however little of it is kept.
    if (!field.type || (field.precision && isAmong(field.type, "sr") && values.as<Mapping>()))
      refuse(pattern);
    if (!value)
      throw Error("the format {} lacks a value", excerpt(pattern.string()));
    field.type = field.type == 'i' ? 'd' : field.type;
    if (isAmong(field.type, "sr"))
      out += writeText(field.type == 's' ? toText(*value) : toRepr(*value), field);
    else if (field.type == 'd' && value->as<double>())
      out += writeNumber(truncate(*value->as<double>()), field);
    else
      out += writeNumber(*value, field);
  }
  if (used < positional.size() && !values.as<Mapping>() && !values.is(Sequence::Plain))
    throw Error("the format {} has too many values", excerpt(pattern.string()));
  return out.append(rest);
}

std::string formatWithBraces(const Value &pattern, const Arguments &arguments) {
  const Value named = arguments.named;
  size_t automatic = 0, read = 0;
  bool numbered = false;
  std::string out;
  std::string_view rest = pattern.string();
  for (size_t at; (at = rest.find_first_of("{}")) != rest.npos; checkSize(out.size())) {
    out += rest.substr(0, at);
    const std::string_view brace = rest.substr(at, 1);
    rest.remove_prefix(at + 1);
    if (take(rest, brace)) {
      out += brace;
      continue;
    }
    at = rest.find_first_of("{}");
    if (brace == "}" || at == rest.npos || rest[at] == '{')
      refuse(pattern);
    const std::string_view inside = rest.substr(0, at);
    rest.remove_prefix(at + 1);
    std::string_view name = inside.substr(0, inside.find_first_of("!:.["));
    const std::string_view how = inside.substr(name.size());
    const Value *value = named.mapping().find(std::string(name));
    if (name.find_first_not_of(kDigits) == name.npos) {
      numbered |= !name.empty();
      const size_t index = name.empty() ? automatic++ : takeNumber(name);
      value = index < arguments.positional.size() ? &arguments.positional[index] : nullptr;
    }
    if (pattern.isMarkup() || (numbered && automatic > 0))
      refuse(pattern);
    if (!value)
      throw Error("the format {} lacks a value", excerpt(pattern.string()));
    checkSize(read += value->bytes());
    out += writeInBraces(*value, how, pattern);
  }
  return out.append(rest);
}

} // namespace llmc::jinja
