#include "runtime/base/FormatJson.h"

#include <cmath>

namespace llmc {
namespace {

std::string formatLeaf(const Json &value) {
  const double number = value.is_number_float() ? value.get<double>() : 0;
  if (std::isnan(number))
    return "NaN";
  if (std::isinf(number))
    return number < 0 ? "-Infinity" : "Infinity";
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void append(const Json &value, size_t indent, size_t depth, std::string &text) {
  if (!value.is_structured() || value.empty()) {
    text += formatLeaf(value);
    return;
  }
  const auto startLine = [&](size_t level) {
    if (indent > 0)
      text.append("\n").append(indent * level, ' ');
  };
  text += value.is_object() ? '{' : '[';
  for (auto member = value.begin(); member != value.end(); ++member) {
    if (member != value.begin())
      text += ',';
    startLine(depth + 1);
    if (value.is_object())
      text += formatLeaf(member.key()) + (indent > 0 ? ": " : ":");
    append(*member, indent, depth + 1, text);
  }
  startLine(depth);
  text += value.is_object() ? '}' : ']';
}

} // namespace

std::string formatJson(const Json &value, int indent) {
  std::string text;
  append(value, indent, 0, text);
  return text;
}

} // namespace llmc
