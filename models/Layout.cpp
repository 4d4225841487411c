#include "models/Layout.h"

#include "models/ShippedLayouts.inc"
#include "runtime/base/Files.h"
#include "runtime/base/Json.h"

#include <set>

namespace llmc {
namespace {

/// The regex library recurses on a pattern's length.
constexpr size_t kMaxPatternBytes = 2048;

std::optional<std::string> findRepeatedKey(std::string_view json) {
  std::set<std::string> keys;
  std::optional<std::string> repeated;
  std::ignore = Json::parse(json, [&](int depth, Json::parse_event_t event, const Json &value) {
    if (depth == 1 && event == Json::parse_event_t::key &&
        !keys.insert(value.get<std::string>()).second)
      repeated = value.get<std::string>();
    return true;
  });
  return repeated;
}

Result<DimensionAxes> readAxes(const Json &entries) {
  const Status malformed =
      fail(R"(expected a list with null, "axis" or ["axis", ...] for each dimension, found {})",
           jsonExcerpt(entries));
  if (!entries.is_array())
    return malformed;
  DimensionAxes dimensions;
  for (const Json &entry : entries) {
    std::vector<std::string> &axes = dimensions.emplace_back();
    if (entry.is_null())
      continue;
    for (const Json &axis : entry.is_array() ? entry : Json::array({entry})) {
      if (!axis.is_string())
        return malformed;
      axes.push_back(axis.get<std::string>());
    }
  }
  return dimensions;
}

std::optional<std::regex> compilePattern(const std::string &pattern) {
  try {
    return std::regex(pattern);
  } catch (const std::regex_error &) {
    return std::nullopt;
  }
}

} // namespace

std::vector<std::string_view> LayoutMap::shippedNames() {
  std::vector<std::string_view> names;
  for (const auto &[name, json] : kShippedLayouts)
    names.push_back(name);
  return names;
}

Result<LayoutMap> LayoutMap::read(const std::string &nameOrPath) {
  if (nameOrPath.starts_with('{'))
    return parse(nameOrPath);
  std::string names = fmt::format("{}, {}, auto", kTensorLayout, kFsdpLayout);
  for (const auto &[name, json] : kShippedLayouts) {
    if (name == nameOrPath)
      return parse(json);
    names += fmt::format(", {}", name);
  }
  if (std::error_code ignored; !std::filesystem::exists(nameOrPath, ignored))
    return fail("the layout '{}' is no file, and none of {}", nameOrPath, names);
  LLMC_ASSIGN(const std::string json, readFile(nameOrPath, kMaxJsonFileBytes));
  return parse(json).within(nameOrPath);
}

Result<LayoutMap> LayoutMap::parse(std::string_view json) {
  LLMC_ASSIGN(const Json root, parseJson(json));
  if (!root.is_object())
    return fail(R"(a layout is an object such as {{".*up_proj.weight": ["model", null]}})");
  if (const std::optional<std::string> key = findRepeatedKey(json))
    return fail("the pattern '{}' appears twice", *key);
  LayoutMap map;
  for (const auto &[pattern, entries] : root.items()) {
    if (pattern.size() > kMaxPatternBytes)
      return fail("a pattern has {} bytes; the limit is {}", pattern.size(), kMaxPatternBytes);
    LLMC_ASSIGN(DimensionAxes axes, readAxes(entries).within(pattern));
    map.rules_.push_back({pattern, std::move(axes), compilePattern(pattern)});
  }
  return map;
}

Result<const LayoutMap::Rule *> LayoutMap::match(const std::string &weight) const {
  if (const auto exact = std::ranges::find(rules_, weight, &Rule::pattern); exact != rules_.end())
    return &*exact;
  const Rule *found = nullptr;
  for (const Rule &rule : rules_) {
    if (!rule.regex || !std::regex_match(weight, *rule.regex))
      continue;
    if (found)
      return fail("the patterns '{}' and '{}' both match {}", found->pattern, rule.pattern, weight);
    found = &rule;
  }
  return found;
}

} // namespace llmc
