#include "runtime/train/data/Columns.h"

#include "runtime/text/Unicode.h"

#include <algorithm>

namespace llmc {
namespace {

constexpr RowKey kKeys[] = {{"text", "text", true},
                            {"tokens", "tokens", true},
                            {"prompt", "completion", true},
                            {"completion", "completion", true},
                            {"messages", "messages", true},
                            {"conversations", "conversations", true},
                            {"instruction", "output", true},
                            {"input", "output", false},
                            {"output", "output", true},
                            {"system", "", false},
                            {"tools", "", false},
                            {"chat_template_kwargs", "", false}};

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

} // namespace

std::span<const RowKey> rowKeys() { return kKeys; }

bool sameName(std::string_view left, std::string_view right) {
  return std::ranges::equal(trimmed(left), trimmed(right), [](uint8_t one, uint8_t other) {
    return std::tolower(one) == std::tolower(other);
  });
}

bool hasName(std::span<const std::string> names, std::string_view name) {
  return std::ranges::any_of(names, [&](const std::string &own) { return sameName(own, name); });
}

std::string_view shapeOf(const ColumnMap &columns) {
  for (const RowKey &key : kKeys)
    if (columns.contains(key.name))
      return key.shape;
  return {};
}

std::optional<std::string> missingColumn(const ColumnMap &columns,
                                         std::span<const std::string> names) {
  for (const RowKey &key : kKeys)
    if (const auto column = columns.find(key.name);
        key.required && column != columns.end() && !hasName(names, column->second))
      return column->second;
  return std::nullopt;
}

Result<ColumnMap> parseColumns(std::string_view text) {
  ColumnMap columns;
  const RowKey *shaping = nullptr;
  for (size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find(',', start), text.size());
    const std::string_view pair = text.substr(start, end - start);
    const size_t equals = pair.find('=');
    if (equals == std::string_view::npos || trimmed(pair.substr(equals + 1)).empty())
      return fail("expected KEY=COLUMN, such as prompt=question, found {}", excerpt(pair));
    const std::string_view name = pair.substr(0, equals);
    const RowKey *key =
        std::ranges::find_if(kKeys, [&](const RowKey &own) { return sameName(own.name, name); });
    if (key == std::end(kKeys)) {
      std::string list;
      for (const RowKey &own : kKeys)
        list += fmt::format("{}{}", list.empty() ? "" : ", ", own.name);
      return fail("{} is no key; before each = comes one of {}", excerpt(name), list);
    }
    if (!columns.emplace(key->name, trimmed(pair.substr(equals + 1))).second)
      return fail("{} is given twice", key->name);
    if (key->shape.empty())
      continue;
    if (shaping && shaping->shape != key->shape)
      return fail("no row has both {} and {}", shaping->name, key->name);
    shaping = key;
  }
  return columns;
}

} // namespace llmc
