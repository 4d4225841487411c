#include "runtime/text/jinja/Operators.h"

#include "runtime/text/jinja/Formatting.h"
#include "runtime/text/jinja/Printing.h"
#include "runtime/text/jinja/Strings.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <numeric>

namespace llmc::jinja {
namespace {

bool startsCharacter(char byte) { return (byte & 0xC0) != 0x80; }

bool isListOrTuple(const Value &value) {
  return value.is(Sequence::Plain) || value.is(Sequence::Tuple);
}

bool contains(const Value &container, const Value &member) {
  if (const auto *text = container.as<std::string>())
    return search(*text, member.string()) != text->npos;
  if (const auto *mapping = container.as<Mapping>())
    return mapping->find(member);
  const List items = container.itemsOnDemand();
  return std::find(items.begin(), items.end(), member) != items.end();
}

std::partial_ordering compare(const Value &left, const Value &right) {
  if (left.number() && right.number())
    return *left.number() <=> *right.number();
  if (left.as<std::string>() && right.as<std::string>())
    return left.string() <=> right.string();
  if (!isListOrTuple(left) || !left.hasSameType(right))
    throw Error("cannot compare {} with {}", left.describe(), right.describe());
  const List &first = *left.as<List>(), &second = *right.as<List>();
  const auto [x, y] = std::mismatch(first.begin(), first.end(), second.begin(), second.end());
  return x != first.end() && y != second.end() ? compare(*x, *y) : first.size() <=> second.size();
}

/// `//` and `%` round towards minus infinity.
int64_t applyToIntegers(std::string_view symbol, int64_t left, int64_t right) {
  __int128 result = left;
  if (symbol == "+" || symbol == "-") {
    result = symbol == "+" ? result + right : result - right;
  } else if (symbol == "*") {
    result *= right;
  } else {
    const __int128 remainder = (result % right + right) % right;
    result = symbol == "%" ? remainder : (result - remainder) / right;
  }
  if (result != static_cast<int64_t>(result))
    throw Error("{} {} {} does not fit in 64 bits", left, symbol, right);
  return static_cast<int64_t>(result);
}

int64_t raise(int64_t base, int64_t exponent) {
  if (exponent == 0)
    return 1;
  const int64_t root = raise(base, exponent / 2);
  return applyToIntegers("*", applyToIntegers("*", root, root), exponent % 2 ? base : 1);
}

Value applyToNumbers(std::string_view symbol, const Value &left, const Value &right) {
  const auto x = static_cast<double>(*left.number()), y = static_cast<double>(*right.number());
  if (y == 0 && (symbol.front() == '/' || symbol == "%"))
    throw Error("division by zero");
  if (symbol == "/")
    return x / y;
  const bool integers = left.isInteger() && right.isInteger();
  if (symbol == "**") {
    if (!std::isfinite(std::pow(x, y)))
      throw Error("{} ** {} is out of range", x, y);
    return integers && y >= 0 ? Value(raise(left.integer(), right.integer())) : std::pow(x, y);
  }
  if (integers)
    return applyToIntegers(symbol, left.integer(), right.integer());
  if (symbol != "//" && symbol != "%")
    return symbol == "+" ? x + y : symbol == "-" ? x - y : x * y;
  const double rest = std::fmod(x, y);
  const bool wraps = rest != 0 && (rest < 0) != (y < 0);
  if (symbol == "%")
    return std::copysign(wraps ? rest + y : rest, y);
  return std::copysign(std::round((x - rest) / y) - wraps, x / y);
}

Value concatenate(const Value &left, const Value &right) {
  if (left.isMarkup() || right.isMarkup())
    return {escapeHtml(left) + escapeHtml(right), true};
  if (left.as<std::string>())
    return left.string() + right.string();
  List joined = left.items();
  joined.insert(joined.end(), right.as<List>()->begin(), right.as<List>()->end());
  return {std::move(joined), left.sequence()};
}

Value multiply(const Value &sequence, int64_t count) {
  if (const auto *text = sequence.as<std::string>())
    return {repeat(*text, count), sequence.isMarkup()};
  const List &items = *sequence.as<List>();
  List repeated;
  for (; count > 0 && !items.empty(); --count) {
    repeated.insert(repeated.end(), items.begin(), items.end());
    checkSize(repeated.size() * kValueOverheadBytes);
  }
  return {std::move(repeated), sequence.sequence()};
}

} // namespace

Value applyOperator(std::string_view symbol, const Value &left, const Value &right) {
  if (symbol == "==" || symbol == "!=")
    return (left == right) == (symbol == "==");
  if (symbol.front() == '<' || symbol.front() == '>') {
    const auto order = compare(left, right);
    return (symbol.front() == '<' ? order < 0 : order > 0) || (symbol.back() == '=' && order == 0);
  }
  if (symbol == "in" || symbol == "not in")
    return contains(right, left) == (symbol == "in");
  if (symbol == "~")
    return toText(left) + toText(right);
  if (left.number() && right.number())
    return applyToNumbers(symbol, left, right);
  if (symbol == "%" && left.as<std::string>())
    return formatWithPercent(left, right);
  const bool isSequence = left.as<std::string>() || isListOrTuple(left);
  if (symbol == "+" && isSequence && left.hasSameType(right))
    return concatenate(left, right);
  if (symbol == "*" && isSequence && right.isInteger())
    return multiply(left, right.integer());
  if (symbol == "*" && left.isInteger() && (right.as<std::string>() || isListOrTuple(right)))
    return multiply(right, left.integer());
  throw Error("cannot apply {} to {} and {}", symbol, left.describe(), right.describe());
}

Value applySign(std::string_view symbol, const Value &value) {
  if (const auto *real = value.as<double>())
    return symbol == "-" ? -*real : *real;
  return applyToIntegers(symbol, 0, value.integer());
}

std::vector<size_t> sortedOrder(const List &keys, bool descending) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](size_t left, size_t right) {
    const auto result = compare(keys[left], keys[right]);
    if (result == std::partial_ordering::unordered)
      throw Error("cannot sort NaN");
    return result == 0 ? left < right : (result > 0) == descending;
  });
  return order;
}

Value getSlice(const Value &object, const Value &start, const Value &stop, const Value &step) {
  if (!object.isIndexed() && !object.as<std::string>())
    throw Error("cannot slice {}", object.describe());
  const int64_t length = lengthOf(object);
  const int64_t stride = step.isNone() ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  if (stride == 0)
    throw Error("a slice's step is 0");
  const int64_t lowest = stride > 0 ? 0 : -1, highest = lowest + length;
  const auto resolve = [&](const Value &bound, int64_t fallback) {
    if (bound.isNone())
      return fallback;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? length : 0), lowest, highest);
  };
  const int64_t first = resolve(start, stride > 0 ? lowest : highest);
  const int64_t end = resolve(stop, stride > 0 ? highest : lowest);
  const auto forEachIndex = [&](auto visit) {
    for (int64_t index = first; stride > 0 ? index < end : index > end; index += stride)
      visit(index);
  };

  if (const auto *list = object.as<List>()) {
    List items;
    forEachIndex([&](int64_t index) { items.push_back((*list)[index]); });
    return {std::move(items), object.sequence()};
  }
  const std::string &text = object.string();
  std::vector<uint32_t> offsets;
  for (uint32_t at = 0; at <= text.size(); ++at)
    if (startsCharacter(text[at]))
      offsets.push_back(at);
  std::string sliced;
  forEachIndex([&](int64_t index) {
    sliced.append(text, offsets[index], offsets[index + 1] - offsets[index]);
  });
  return {std::move(sliced), object.isMarkup()};
}

int64_t lengthOf(const Value &value) {
  if (const auto *text = value.as<std::string>())
    return countCharacters(*text);
  if (const auto *list = value.as<List>())
    return std::ssize(*list);
  if (const auto *mapping = value.as<Mapping>())
    return std::ssize(mapping->entries());
  if (value.defined())
    throw Error("{} has no length", value.describe());
  return 0;
}

List unpack(const Value &value, size_t count) {
  List parts = value.items();
  if (parts.size() != count)
    throw Error("cannot unpack {} values into {}", parts.size(), count);
  return parts;
}

int64_t truncate(double number) {
  if (!(std::abs(number) < 0x1p63))
    throw Error("{} does not fit in 64 bits", number);
  return static_cast<int64_t>(number);
}

} // namespace llmc::jinja
