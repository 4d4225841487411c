#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Builtins.h"
#include "runtime/text/jinja/LetterCase.h"
#include "runtime/text/jinja/Members.h"
#include "runtime/text/jinja/Operators.h"
#include "runtime/text/jinja/Printing.h"

namespace llmc::jinja {
namespace {

/// Python's `is`. Whether equal strings or large numbers are one object is Python's own business.
bool isSameObject(const Value &left, const Value &right) {
  if (!left.hasSameType(right) || left != right)
    return false;
  const auto *integer = left.as<int64_t>();
  const bool isShared = integer && *integer >= -5 && *integer <= 256;
  if (isShared || left.isNone() || left.as<bool>() || left.as<Variables *>())
    return true;
  if (const auto *mapping = left.as<Mapping>())
    return mapping == right.as<Mapping>();
  throw Error("sameas is not supported for {}", left.describe());
}

std::optional<bool> testType(const Value &value, std::string_view name) {
  if (name == "defined" || name == "undefined")
    return value.defined() == (name == "defined");
  if (name == "none")
    return value.isNone();
  if (name == "boolean")
    return value.as<bool>() != nullptr;
  if (name == "true" || name == "false")
    return value.as<bool>() && value.truthy() == (name == "true");
  if (name == "number")
    return value.number().has_value();
  if (name == "integer")
    return value.isInteger() && !value.as<bool>();
  if (name == "float")
    return value.as<double>() != nullptr;
  if (name == "string")
    return value.as<std::string>() != nullptr;
  if (name == "escaped")
    return value.isMarkup();
  if (name == "mapping")
    return value.as<Mapping>() != nullptr;
  if (name == "callable")
    return value.as<Object>() || !value.defined();
  const bool isSequence =
      value.as<std::string>() || value.isIndexed() || value.as<Mapping>() || !value.defined();
  if (name == "sequence")
    return isSequence;
  if (name == "iterable")
    return isSequence || value.as<List>() || value.as<Generator>() ||
           (value.as<Object>() && value.as<Object>()->attribute);
  return std::nullopt;
}

/// The operator that a test stands for, or nothing.
std::string_view comparisonOf(std::string_view name) {
  static constexpr std::pair<std::string_view, std::string_view> kComparisons[] = {
      {" == eq equalto ", "=="}, {" != ne ", "!="},           {" < lt lessthan ", "<"},
      {" <= le ", "<="},         {" > gt greaterthan ", ">"}, {" >= ge ", ">="}};
  for (const auto &[names, symbol] : kComparisons)
    if (isListed(name, names))
      return symbol;
  return "";
}

} // namespace

bool isTestName(std::string_view name) {
  return testType({}, name) || !comparisonOf(name).empty() ||
         isListed(name, " divisibleby even filter in lower odd sameas test upper ");
}

bool applyTest(const Value &value, std::string_view name, const Arguments &arguments,
               Budget &budget) {
  if (const std::optional<bool> passes = testType(value, name)) {
    arguments.expectNone(name);
    return *passes;
  }
  budget.spend(value.bytes() + arguments.bytes());
  if (const std::string_view symbol = comparisonOf(name); !symbol.empty())
    return applyOperator(symbol, value, arguments.bind(name, {{""}})[0]).truthy();
  if (name == "in")
    return applyOperator(name, value, arguments.bind(name, {{"seq"}})[0]).truthy();
  if (name == "sameas")
    return isSameObject(value, arguments.bind(name, {{"other"}})[0]);
  if (name == "divisibleby")
    return applyOperator("%", value, arguments.bind(name, {{"num"}})[0]) == int64_t{0};
  if (!isListed(name, " even filter lower odd test upper "))
    throw Error("the test {} is not supported", excerpt(name));
  arguments.expectNone(name);
  if (name == "odd" || name == "even")
    return applyOperator("%", value, int64_t{2}) == int64_t{name == "odd"};
  if (name == "filter" || name == "test")
    return name == "test" ? isTestName(value.string()) : isFilterName(value.string());
  return hasCase(toText(value), name == "lower" ? LetterCase::Lower : LetterCase::Upper);
}

} // namespace llmc::jinja
