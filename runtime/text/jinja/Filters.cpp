#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Builtins.h"
#include "runtime/text/jinja/Formatting.h"
#include "runtime/text/jinja/LetterCase.h"
#include "runtime/text/jinja/Members.h"
#include "runtime/text/jinja/Methods.h"
#include "runtime/text/jinja/Numbers.h"
#include "runtime/text/jinja/Operators.h"
#include "runtime/text/jinja/Printing.h"
#include "runtime/text/jinja/Strings.h"

#include <cmath>

namespace llmc::jinja {
namespace {

/// Leaves markup as it is.
Value asString(const Value &value) { return value.as<std::string>() ? value : toText(value); }

Value indent(const Value &value, const Arguments &arguments) {
  const auto [width, first, blank] =
      arguments.bind("indent", {{"width", int64_t{4}}, {"first", false}, {"blank", false}});
  if (width.isMarkup())
    throw Error("indenting with markup is not supported");
  const std::string spaces = margin(width);
  const std::vector<std::string> lines = splitLines(value.string() + "\n", /*keepEnds=*/false);
  std::string out = (first.truthy() ? spaces : "") + lines[0];
  for (const std::string &line : std::span(lines).subspan(1))
    checkSize((out += "\n" + (blank.truthy() || !line.empty() ? spaces : "") + line).size());
  return {std::move(out), value.isMarkup()};
}

/// Unlike the method, the filter starts a word only after white space, a hyphen or a bracket.
std::string title(std::string_view text) {
  const auto separates = [](char32_t code) {
    return isSpace(code) || std::u32string_view(U"-({[<").find(code) != std::u32string_view::npos;
  };
  std::string out;
  while (!text.empty()) {
    const Utf8Character first = firstCharacter(text);
    size_t end = first.length;
    while (end < text.size() && !separates(first.code) &&
           !separates(firstCharacter(text.substr(end)).code))
      end += firstCharacter(text.substr(end)).length;
    out += changeCase(text.substr(0, first.length), LetterCase::Upper);
    out += changeCase(text.substr(first.length, end - first.length), LetterCase::Lower);
    text.remove_prefix(end);
  }
  return out;
}

std::optional<Value> applyTextFilter(const Value &value, std::string_view name,
                                     const Arguments &arguments) {
  if (name == "tojson")
    return toJson(value, arguments);
  if (name == "indent")
    return indent(value, arguments);
  if (name == "lower" || name == "upper" || name == "capitalize")
    return callMethod(asString(value), name, arguments);
  if (name == "trim")
    return callMethod(asString(value), "strip",
                      {List(1, arguments.bind(name, {{"chars", nullptr}})[0])});
  if (name == "replace") {
    const auto [from, to, limit] = arguments.bind(name, {{"old"}, {"new"}, {"count", nullptr}});
    return replace(toText(value), toText(from), toText(to), limit.isNone() ? -1 : limit.integer());
  }
  if (name == "format") {
    if (!arguments.named.empty() && !arguments.positional.empty())
      throw Error("format takes its values by position or by name, not both");
    return formatWithPercent(asString(value), arguments.named.empty()
                                                  ? Value(arguments.positional, Sequence::Tuple)
                                                  : Value(arguments.named));
  }
  if (!isListed(name, " e escape safe string title "))
    return std::nullopt;
  arguments.expectNone(name);
  if (name == "string" || name == "title")
    return name == "string" ? asString(value) : title(toText(value));
  return Value(name == "safe" ? toText(value) : escapeHtml(value), /*markup=*/true);
}

std::optional<Value> applyNumberFilter(const Value &value, std::string_view name,
                                       const Arguments &arguments) {
  if (name == "int") {
    const auto [fallback] = arguments.bind(name, {{"default", int64_t{0}}});
    const std::optional<int64_t> integer = toInteger(value);
    return integer ? *integer : fallback;
  }
  if (name == "float") {
    const auto [fallback] = arguments.bind(name, {{"default", 0.0}});
    const std::optional<double> real = toFloat(value);
    return real ? *real : fallback;
  }
  if (name == "round") {
    const auto [digits, method] =
        arguments.bind(name, {{"precision", int64_t{0}}, {"method", std::string("common")}});
    return roundNumber(value, digits.integer(), method.string());
  }
  if (name != "abs")
    return std::nullopt;
  arguments.expectNone(name);
  return applySign(std::signbit(value.number().value_or(0)) ? "-" : "+", value);
}

} // namespace

bool isFilterName(std::string_view name) {
  return isListed(name, " abs attr batch capitalize center count d default dictsort e escape "
                        "filesizeformat first float forceescape format groupby indent int items "
                        "join last length list lower map max min pprint random reject rejectattr "
                        "replace reverse round safe select selectattr slice sort string striptags "
                        "sum title tojson trim truncate unique upper urlencode urlize wordcount "
                        "wordwrap xmlattr ");
}

Value applyFilter(const Value &value, std::string_view name, const Arguments &arguments,
                  Budget &budget) {
  const NestingGuard step = budget.step();
  // Templates ask these of `messages` once for each message, and they read next to nothing.
  if (name == "default" || name == "d") {
    const auto [fallback, orFalse] =
        arguments.bind(name, {{"default_value", std::string()}, {"boolean", false}});
    return (orFalse.truthy() ? value.truthy() : value.defined()) ? value : fallback;
  }
  if (name == "length" || name == "count") {
    arguments.expectNone(name);
    budget.spend(value.as<std::string>() ? value.bytes() : 0);
    return lengthOf(value);
  }
  if ((name == "first" || name == "last") && value.isIndexed()) {
    arguments.expectNone(name);
    return getItem(value, int64_t{name == "first" ? 0 : -1});
  }

  budget.spend(value.bytes() + arguments.bytes());
  std::optional<Value> result = applyTextFilter(value, name, arguments);
  if (!result)
    result = applyNumberFilter(value, name, arguments);
  if (!result)
    result = applySequenceFilter(value, name, arguments, budget);
  if (!result)
    throw Error("the filter {} is not supported", excerpt(name));
  return budget.paidFor(*std::move(result));
}

} // namespace llmc::jinja
