#include "runtime/text/jinja/Printing.h"

#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Operators.h"
#include "runtime/text/jinja/Strings.h"

#include <utf8proc.h>

#include <cmath>
#include <numeric>

namespace llmc::jinja {
namespace {

std::string printFloat(double number) {
  const std::string digits = std::isnan(number) ? "nan" : fmt::format("{}", number);
  return digits.find_first_of(".en") == digits.npos ? digits + ".0" : digits;
}

bool isPrintable(char32_t code) {
  const char kind = *utf8proc_category_string(static_cast<int32_t>(code));
  return code == ' ' || (kind != 'C' && kind != 'Z');
}

std::string quoteForPython(const std::string &text) {
  const char mark = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
  std::string out(1, mark);
  for (const uint32_t code : toCodePoints(text)) {
    if (code == static_cast<uint8_t>(mark) || code == '\\')
      out += {'\\', static_cast<char>(code)};
    else if (const size_t index = std::u32string_view(U"\n\r\t").find(code); index != out.npos)
      out += {'\\', "nrt"[index]};
    else if (isPrintable(code))
      appendUtf8(out, code);
    else
      out += code < 0x100     ? fmt::format("\\x{:02x}", code)
             : code < 0x10000 ? fmt::format("\\u{:04x}", code)
                              : fmt::format("\\U{:08x}", code);
  }
  return out + mark;
}

struct JsonPrinter {
  bool asciiOnly, sortKeys;
  std::optional<std::string> indent;
  std::string comma = ", ", colon = ": ", out;

  void print(const Value &value, size_t level);
  void printEntries(const Value &object, size_t level);
  void quote(std::string_view text);
  void breakLine(size_t level);
  template <typename PrintMember>
  void printMembers(std::string_view brackets, size_t count, size_t level, PrintMember printMember);
};

void JsonPrinter::quote(std::string_view text) {
  out += '"';
  for (const uint32_t code : toCodePoints(text)) {
    if (const size_t index = std::u32string_view(U"\"\\\n\r\t\b\f").find(code); index != out.npos)
      out += {'\\', "\"\\nrtbf"[index]};
    else if (code >= ' ' && (code <= '~' || !asciiOnly))
      appendUtf8(out, code);
    else if (code < 0x10000)
      out += fmt::format("\\u{:04x}", code);
    else
      out += fmt::format("\\u{:x}\\u{:x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + code % 1024);
  }
  out += '"';
}

void JsonPrinter::breakLine(size_t level) {
  if (indent)
    out.append("\n").append(repeat(*indent, static_cast<int64_t>(level)));
  checkSize(out.size());
}

template <typename PrintMember>
void JsonPrinter::printMembers(std::string_view brackets, size_t count, size_t level,
                               PrintMember printMember) {
  out += brackets.front();
  for (size_t at = 0; at < count; ++at) {
    out += at > 0 ? comma : "";
    breakLine(level + 1);
    printMember(at);
  }
  if (count > 0)
    breakLine(level);
  out += brackets.back();
}

void JsonPrinter::printEntries(const Value &object, size_t level) {
  const auto &entries = object.mapping().entries();
  std::vector<size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  if (sortKeys)
    order = sortedOrder(object.items(), /*descending=*/false);
  printMembers("{}", order.size(), level, [&](size_t at) {
    const auto &[key, value] = entries[order[at]];
    if (key.as<List>())
      throw Error("{} cannot be a key in JSON", key.describe());
    quote(key.as<std::string>() ? key.string() : toJson(key, {}));
    out += colon;
    print(value, level + 1);
  });
}

void JsonPrinter::print(const Value &value, size_t level) {
  if (value.isNone()) {
    out += "null";
  } else if (value.as<bool>()) {
    out += value.truthy() ? "true" : "false";
  } else if (const auto *real = value.as<double>(); real && !std::isfinite(*real)) {
    out += std::isnan(*real) ? "NaN" : *real > 0 ? "Infinity" : "-Infinity";
  } else if (value.number()) {
    out += toRepr(value);
  } else if (const auto *text = value.as<std::string>()) {
    quote(*text);
  } else if (value.is(Sequence::Plain) || value.is(Sequence::Tuple)) {
    const List &list = *value.as<List>();
    printMembers("[]", list.size(), level, [&](size_t at) { print(list[at], level + 1); });
  } else if (value.as<Mapping>()) {
    printEntries(value, level);
  } else {
    throw Error("cannot write {} as JSON", value.describe());
  }
}

std::string printSequence(const Value &value) {
  std::vector<std::string> parts;
  for (const Value &item : *value.as<List>())
    parts.push_back(toRepr(item));
  const std::string items = join(parts, ", ");
  if (value.is(Sequence::Tuple))
    return "(" + items + (parts.size() == 1 ? ",)" : ")");
  if (value.is(Sequence::Plain))
    return "[" + items + "]";
  const char *view = value.is(Sequence::Keys)     ? "keys"
                     : value.is(Sequence::Values) ? "values"
                                                  : "items";
  return fmt::format("dict_{}([{}])", view, items);
}

} // namespace

std::string toText(const Value &value) {
  if (const auto *text = value.as<std::string>())
    return *text;
  return value.defined() ? toRepr(value) : "";
}

std::string toRepr(const Value &value) {
  if (!value.defined() || value.isNone())
    return value.defined() ? "None" : "Undefined";
  if (value.as<bool>())
    return value.truthy() ? "True" : "False";
  if (const auto *integer = value.as<int64_t>())
    return std::to_string(*integer);
  if (const auto *large = value.as<uint64_t>())
    return std::to_string(*large);
  if (const auto *real = value.as<double>())
    return printFloat(*real);
  if (const auto *text = value.as<std::string>())
    return value.isMarkup() ? "Markup(" + quoteForPython(*text) + ")" : quoteForPython(*text);
  if (value.as<List>() && !value.is(Sequence::Range))
    return printSequence(value);
  if (!value.as<Mapping>()) // Python prints most of these as an address in memory.
    throw Error("cannot print {}", value.describe());
  std::vector<std::string> parts;
  for (const auto &[key, member] : value.mapping().entries())
    parts.push_back(toRepr(key) + ": " + toRepr(member));
  return "{" + join(parts, ", ") + "}";
}

std::string toJson(const Value &value, const Arguments &options) {
  const auto [asciiOnly, indent, separators, sortKeys] =
      options.bind("tojson", {{"ensure_ascii", false},
                              {"indent", nullptr},
                              {"separators", nullptr},
                              {"sort_keys", false}});
  JsonPrinter printer{asciiOnly.truthy(), sortKeys.truthy()};
  if (!indent.isNone()) {
    printer.indent = margin(indent);
    printer.comma = ",";
  }
  if (!separators.isNone()) {
    const List pair = unpack(separators, 2);
    printer.comma = pair[0].string();
    printer.colon = pair[1].string();
  }
  printer.print(value, 0);
  return std::move(printer.out);
}

} // namespace llmc::jinja
