#include "runtime/text/jinja/Methods.h"

#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Formatting.h"
#include "runtime/text/jinja/LetterCase.h"
#include "runtime/text/jinja/Operators.h"
#include "runtime/text/jinja/Strings.h"

#include <algorithm>

namespace llmc::jinja {
namespace {

constexpr int64_t kNoLimit = -1;

/// Markup stays markup, and escapes what is put into it.
std::optional<Value> changeString(const Value &self, std::string_view name,
                                  const Arguments &arguments) {
  std::string_view text = self.string();
  const auto result = [&](std::string_view made) {
    return Value(std::string(made), self.isMarkup());
  };
  const auto inserted = [&](const Value &part) {
    return self.isMarkup() ? escapeHtml(part) : part.string();
  };
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const auto [characters] = arguments.bind(name, {{"", nullptr}});
    text = name == "rstrip" ? text : stripLeft(text, characters);
    return result(name == "lstrip" ? text : stripRight(text, characters));
  }
  if (name == "lower" || name == "upper" || name == "capitalize" || name == "title") {
    arguments.expectNone(name);
    return result(changeCase(text, name == "lower"   ? LetterCase::Lower
                                   : name == "upper" ? LetterCase::Upper
                                   : name == "title" ? LetterCase::Title
                                                     : LetterCase::Capitalized));
  }
  if (name == "replace") {
    const auto [from, to, limit] = arguments.bind(name, {{""}, {""}, {"", kNoLimit}});
    return result(replace(text, from.string(), inserted(to), limit.integer()));
  }
  if (name == "removeprefix" || name == "removesuffix") {
    const std::string affix = arguments.bind(name, {{""}})[0].string();
    if (name == "removeprefix" && text.starts_with(affix))
      text.remove_prefix(affix.size());
    if (name == "removesuffix" && text.ends_with(affix))
      text.remove_suffix(affix.size());
    return result(text);
  }
  if (name == "join") {
    std::vector<std::string> parts;
    for (const Value &part : arguments.bind(name, {{""}})[0].items())
      parts.push_back(inserted(part));
    return result(join(parts, text));
  }
  if (name == "format")
    return result(formatWithBraces(self, arguments));
  return std::nullopt;
}

std::optional<Value> splitString(const Value &self, std::string_view name,
                                 const Arguments &arguments) {
  const auto cut = name.starts_with('r') ? splitFromRight : split;
  const bool partitions = name == "partition" || name == "rpartition";
  std::vector<std::string> parts;
  if (name == "split" || name == "rsplit") {
    const auto [separator, limit] =
        arguments.bind(name, {{"sep", nullptr}, {"maxsplit", kNoLimit}});
    parts = cut(self.string(), separator, limit.integer());
  } else if (name == "splitlines") {
    parts = splitLines(self.string(), arguments.bind(name, {{"keepends", false}})[0].integer());
  } else if (partitions) {
    const std::string separator = arguments.bind(name, {{""}})[0].string();
    parts = cut(self.string(), separator, 1);
    if (parts.size() == 2)
      parts.insert(parts.begin() + 1, separator);
    else
      parts.insert(name == "partition" ? parts.end() : parts.begin(), 2, "");
  } else {
    return std::nullopt;
  }
  List values;
  for (std::string &part : parts)
    values.emplace_back(std::move(part), self.isMarkup());
  return Value(std::move(values), partitions ? Sequence::Tuple : Sequence::Plain);
}

/// `find`, `rfind`, `index` and `rindex`.
int64_t findPart(const Value &self, std::string_view name, const Arguments &arguments) {
  const auto [part, start, end] = arguments.bind(name, {{""}, {"", int64_t{0}}, {"", nullptr}});
  const auto cut = name.starts_with('r') ? splitFromRight : split;
  const std::vector<std::string> parts =
      cut(getSlice(self, start, end, nullptr).string(), part.string(), 1);
  if (parts.size() == 2)
    return (start.isNone() ? 0 : lengthOf(getSlice(self, nullptr, start, nullptr))) +
           countCharacters(parts[0]);
  if (name.ends_with("index"))
    throw Error("the text does not hold {}", excerpt(part.string()));
  return -1;
}

std::optional<Value> examineString(const Value &self, std::string_view name,
                                   const Arguments &arguments) {
  const std::string &text = self.string();
  if (name == "startswith" || name == "endswith") {
    const auto [given] = arguments.bind(name, {{""}});
    const List affixes = given.is(Sequence::Tuple) ? given.items() : List(1, given);
    return std::ranges::any_of(affixes, [&](const Value &affix) {
      return name == "endswith" ? text.ends_with(affix.string()) : text.starts_with(affix.string());
    });
  }
  if (name == "find" || name == "rfind" || name == "index" || name == "rindex")
    return findPart(self, name, arguments);
  if (name == "count")
    return int64_t{std::ssize(split(text, arguments.bind(name, {{""}})[0].string(), kNoLimit)) - 1};
  if (name != "isspace" && name != "islower" && name != "isupper")
    return std::nullopt;
  arguments.expectNone(name);
  if (name == "isspace")
    return !text.empty() && stripLeft(text).empty();
  return hasCase(text, name == "islower" ? LetterCase::Lower : LetterCase::Upper);
}

std::optional<Value> callMappingMethod(const Mapping &mapping, std::string_view name,
                                       const Arguments &arguments) {
  if (name == "get") {
    const auto [key, fallback] = arguments.bind(name, {{""}, {"", nullptr}});
    const Value *value = mapping.find(key);
    return value ? *value : fallback;
  }
  if (name != "items" && name != "keys" && name != "values")
    return std::nullopt;
  arguments.expectNone(name);
  const Sequence view = name == "keys"     ? Sequence::Keys
                        : name == "values" ? Sequence::Values
                                           : Sequence::Items;
  List members;
  for (const auto &[key, value] : mapping.entries())
    members.push_back(view == Sequence::Keys     ? key
                      : view == Sequence::Values ? value
                                                 : Value(List{key, value}, Sequence::Tuple));
  return Value(std::move(members), view);
}

std::optional<Value> callListMethod(const List &items, std::string_view name,
                                    const Arguments &arguments) {
  if (name != "count" && name != "index")
    return std::nullopt;
  const auto [wanted] = arguments.bind(name, {{""}});
  if (name == "count")
    return int64_t{std::count(items.begin(), items.end(), wanted)};
  const auto found = std::find(items.begin(), items.end(), wanted);
  if (found == items.end())
    throw Error("the list does not hold the value to look for");
  return int64_t{found - items.begin()};
}

} // namespace

Value callMethod(const Value &object, std::string_view name, const Arguments &arguments) {
  std::optional<Value> result;
  if (name == "copy") {
    arguments.expectNone(name);
    result = object;
  } else if (object.as<std::string>()) {
    for (const auto family : {changeString, splitString, examineString})
      if (!result)
        result = family(object, name, arguments);
  } else if (const auto *mapping = object.as<Mapping>()) {
    result = callMappingMethod(*mapping, name, arguments);
  } else if (const auto *items = object.as<List>()) {
    result = callListMethod(*items, name, arguments);
  }
  if (!result)
    throw Error("the method {} of {} is not supported", excerpt(name), object.describe());
  return *std::move(result);
}

} // namespace llmc::jinja
