// The name that says where in a model an op or a command is, such as "layers.3.mlp".
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>

namespace llmc {

/// A scope, cut at its first part that is a number. Without one, all of it is the rest.
struct ScopeParts {
  std::string stem;
  std::optional<int64_t> layer;
  std::string rest;
};

inline ScopeParts splitScope(const std::string &scope) {
  for (size_t dot = scope.find('.'); dot != std::string::npos; dot = scope.find('.', dot + 1)) {
    const size_t end = std::min(scope.find('.', dot + 1), scope.size());
    uint32_t layer = 0;
    const auto [stop, error] = std::from_chars(scope.data() + dot + 1, scope.data() + end, layer);
    if (error == std::errc() && stop == scope.data() + end)
      return {scope.substr(0, dot), layer, scope.substr(std::min(end + 1, scope.size()))};
  }
  return {.rest = scope};
}

/// Such as "layers.*.mlp".
inline std::string scopeInAnyLayer(const std::string &scope) {
  const ScopeParts parts = splitScope(scope);
  if (!parts.layer)
    return scope;
  return parts.stem + (parts.rest.empty() ? ".*" : ".*." + parts.rest);
}

} // namespace llmc
