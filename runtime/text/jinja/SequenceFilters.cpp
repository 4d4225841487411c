#include "runtime/text/jinja/Builtins.h"
#include "runtime/text/jinja/Members.h"
#include "runtime/text/jinja/Methods.h"
#include "runtime/text/jinja/Numbers.h"
#include "runtime/text/jinja/Operators.h"
#include "runtime/text/jinja/Printing.h"
#include "runtime/text/jinja/Strings.h"

#include <algorithm>
#include <set>

namespace llmc::jinja {
namespace {

Value foldCase(const Value &key, const Value &caseSensitive) {
  return key.as<std::string>() && !caseSensitive.truthy() ? callMethod(key, "lower", {}) : key;
}

List inOrderOf(const List &keys, const List &items, const Value &descending) {
  List sorted;
  for (const size_t at : sortedOrder(keys, descending.integer() != 0))
    sorted.push_back(items[at]);
  return sorted;
}

/// One use of a filter: `value | name(arguments)`.
struct Filtering {
  const Value &value;
  std::string_view name;
  const Arguments &arguments;
  Budget &budget;

  Value follow(Value item, const Value &path, const Value &fallback = nullptr) const;
  Value select() const;
  Value map() const;
  Value sort() const;
  Value sortEntries() const;
  Value unique() const;
  Value extreme() const;
  Value sum() const;
  Value joinItems() const;
  Value rearrange() const;
};

/// Follows a path such as "function.name" or "parts.0". None leads to the item itself.
Value Filtering::follow(Value item, const Value &path, const Value &fallback) const {
  if (path.isNone())
    return item;
  const bool isText = path.as<std::string>();
  for (const Value &part :
       isText ? callMethod(path, "split", {{std::string(".")}}).items() : List(1, path)) {
    budget.spend(part.bytes() + (item.as<std::string>() ? item.bytes() : 0));
    const bool isIndex =
        isText && part.truthy() && stripLeft(part.string(), std::string("0123456789")).empty();
    item = getItem(item, isIndex ? *toInteger(part) : part);
    if (!item.defined() && !fallback.isNone())
      item = budget.paidFor(fallback);
  }
  return item;
}

/// `select`, `reject`, `selectattr` and `rejectattr`.
Value Filtering::select() const {
  Generator selected;
  if (!value.truthy())
    return selected;
  const List &given = arguments.positional;
  const size_t test = name.ends_with("attr") ? 1 : 0;
  if (given.size() < test)
    throw Error("{} lacks the name of an attribute", name);
  const Arguments rest = arguments.after(test + 1);
  for (const Value &item : value.itemsOnDemand()) {
    const Value tested = test > 0 ? follow(item, given[0]) : item;
    const bool passes = test < given.size() ? applyTest(tested, given[test].string(), rest, budget)
                                            : tested.truthy();
    if (passes == name.starts_with("select"))
      selected.items.push_back(item);
  }
  return selected;
}

/// `map(attribute="path")` and `map("filter", arguments)`.
Value Filtering::map() const {
  Generator mapped{value.truthy() ? value.itemsOnDemand() : List()};
  const Arguments rest = arguments.after(1);
  size_t bytes = 0;
  for (Value &item : mapped.items) {
    if (arguments.positional.empty()) {
      const auto [path, fallback] = arguments.bind(name, {{"attribute"}, {"default", nullptr}});
      item = follow(item, path, fallback);
    } else {
      item = applyFilter(item, arguments.positional[0].string(), rest, budget);
    }
    checkSize(bytes += item.bytes());
  }
  return mapped;
}

Value Filtering::sort() const {
  const auto [descending, caseSensitive, attribute] =
      arguments.bind(name, {{"reverse", false}, {"case_sensitive", false}, {"attribute", nullptr}});
  const List paths = attribute.as<std::string>()
                         ? callMethod(attribute, "split", {{std::string(",")}}).items()
                         : List(1, attribute);
  const List items = value.items();
  List keys;
  size_t bytes = 0;
  for (const Value &item : items) {
    List key;
    for (const Value &path : paths) {
      key.push_back(budget.paidFor(foldCase(follow(item, path), caseSensitive)));
      checkSize(bytes += key.back().bytes());
    }
    keys.emplace_back(std::move(key));
  }
  return inOrderOf(keys, items, descending);
}

Value Filtering::sortEntries() const {
  const auto [caseSensitive, by, descending] = arguments.bind(
      name, {{"case_sensitive", false}, {"by", std::string("key")}, {"reverse", false}});
  if (by.string() != "key" && by.string() != "value")
    throw Error(R"(dictsort sorts by "key" or by "value")");
  List keys;
  for (const auto &[key, member] : value.mapping().entries())
    keys.push_back(foldCase(by.string() == "key" ? key : member, caseSensitive));
  return inOrderOf(keys, callMethod(value, "items", {}).items(), descending);
}

Value Filtering::unique() const {
  const auto [caseSensitive, path] =
      arguments.bind(name, {{"case_sensitive", false}, {"attribute", nullptr}});
  std::set<std::string> seen;
  Generator kept;
  for (const Value &item : value.itemsOnDemand())
    if (seen.insert(budget.paidFor(foldCase(follow(item, path), caseSensitive)).hashKey()).second)
      kept.items.push_back(item);
  return kept;
}

/// `min` and `max`. The first of equals wins.
Value Filtering::extreme() const {
  const auto [caseSensitive, path] =
      arguments.bind(name, {{"case_sensitive", false}, {"attribute", nullptr}});
  Value best;
  std::optional<Value> bestKey;
  for (const Value &item : value.items()) {
    Value key = budget.paidFor(foldCase(follow(item, path), caseSensitive));
    if (!bestKey || applyOperator(name == "min" ? "<" : ">", key, *bestKey).truthy()) {
      best = item;
      bestKey = std::move(key);
    }
  }
  return best;
}

Value Filtering::sum() const {
  auto [path, total] = arguments.bind(name, {{"attribute", nullptr}, {"start", int64_t{0}}});
  if (total.as<std::string>())
    throw Error("sum cannot add strings");
  for (const Value &item : value.items()) {
    total = applyOperator("+", total, follow(item, path));
    budget.spend(total.shallowBytes());
  }
  return total;
}

Value Filtering::joinItems() const {
  const auto [separator, path] =
      arguments.bind(name, {{"d", std::string()}, {"attribute", nullptr}});
  std::vector<std::string> parts;
  size_t bytes = 0;
  for (const Value &item : value.items())
    checkSize(bytes += parts.emplace_back(toText(follow(item, path))).size());
  return join(parts, toText(separator));
}

/// `list`, `items`, `first`, `last` and `reverse`.
Value Filtering::rearrange() const {
  arguments.expectNone(name);
  if (name == "list")
    return value.items();
  if (name == "items")
    return Generator{value.defined() ? callMethod(value, name, {}).items() : List()};
  if (name == "first")
    return getItem(value.itemsOnDemand(), int64_t{0});
  const bool isLast = name == "last";
  if (value.as<std::string>())
    return isLast ? getItem(value, int64_t{-1}) : getSlice(value, nullptr, nullptr, int64_t{-1});
  if (isLast && value.as<Generator>())
    throw Error("a generator has no last item; pass it through `list` first");
  List items = value.items();
  std::ranges::reverse(items);
  if (isLast)
    return items.empty() ? Value() : items.front();
  return value.as<Generator>() ? Value(std::move(items)) : Generator{std::move(items)};
}

} // namespace

std::optional<Value> applySequenceFilter(const Value &value, std::string_view name,
                                         const Arguments &arguments, Budget &budget) {
  static constexpr std::pair<std::string_view, Value (Filtering::*)() const> kFilters[] = {
      {" select reject selectattr rejectattr ", &Filtering::select},
      {" map ", &Filtering::map},
      {" sort ", &Filtering::sort},
      {" dictsort ", &Filtering::sortEntries},
      {" unique ", &Filtering::unique},
      {" min max ", &Filtering::extreme},
      {" sum ", &Filtering::sum},
      {" join ", &Filtering::joinItems},
      {" list items first last reverse ", &Filtering::rearrange}};
  for (const auto &[names, filter] : kFilters) {
    if (isListed(name, names)) {
      budget.spend(value.as<std::string>() ? value.bytes() * kValueOverheadBytes : 0);
      return (Filtering{value, name, arguments, budget}.*filter)();
    }
  }
  return std::nullopt;
}

} // namespace llmc::jinja
