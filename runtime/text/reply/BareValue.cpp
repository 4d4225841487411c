#include "runtime/text/reply/BareValue.h"

#include <set>

namespace llmc {
namespace {

/// What any alternative of a schema allows.
struct Allowed {
  std::vector<OrderedJson> listed;
  bool anyText = false, formattedText = false, null = false;
  std::set<std::string> followed;

  void add(const OrderedJson &schema, const OrderedJson &root) {
    if (!schema.is_object())
      return;
    const auto all = [&](const char *keyword) { return schema.value(keyword, OrderedJson()); };
    if (schema.contains("const"))
      return listed.push_back(schema["const"]);
    if (const OrderedJson values = all("enum"); values.is_array())
      return void(listed.insert(listed.end(), values.begin(), values.end()));
    const bool isFormatted =
        schema.contains("pattern") || schema.contains("format") || schema.contains("maxLength");
    for (const OrderedJson &type : all("type")) {
      (isFormatted ? formattedText : anyText) |= type == "string";
      null |= type == "null";
    }
    for (const char *keyword : {"anyOf", "oneOf", "allOf"})
      for (const OrderedJson &alternative : all(keyword))
        add(alternative, root);
    if (const OrderedJson reference = all("$ref"); reference.is_string())
      follow(reference, root);
  }

  void follow(const std::string &reference, const OrderedJson &root) {
    if (followed.size() >= kMaxJsonDepth || !followed.insert(reference).second)
      return;
    for (const char *keyword : {"$defs", "definitions"})
      if (const std::string start = fmt::format("#/{}/", keyword);
          reference.starts_with(start) && root.contains(keyword) &&
          root[keyword].contains(reference.substr(start.size())))
        add(root[keyword][reference.substr(start.size())], root);
  }
};

} // namespace

std::string_view withoutBlanks(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

OrderedJson readBareValue(std::string_view text, const std::string &name,
                          const OrderedJson &parameters) {
  Allowed allowed;
  if (parameters.contains("properties") && parameters["properties"].contains(name))
    allowed.add(parameters["properties"][name], parameters);
  // A value stands on lines of its own.
  text.remove_prefix(text.starts_with('\n'));
  text.remove_suffix(text.ends_with('\n'));
  const std::string_view word = withoutBlanks(text);
  // Templates print Python's spellings.
  const Result<OrderedJson> parsed = parseOrderedJson(word == "True"    ? "true"
                                                      : word == "False" ? "false"
                                                      : word == "None"  ? "null"
                                                                        : word);
  for (const OrderedJson &value : allowed.listed)
    if (value.is_string() ? withoutBlanks(value.get_ref<const std::string &>()) == word
                          : parsed.ok() && value == *parsed)
      return value;
  const bool takesText = allowed.anyText || allowed.formattedText;
  if (parsed.ok() && (!takesText || (allowed.null && parsed->is_null())))
    return *parsed;
  return allowed.formattedText && !allowed.anyText ? word : text;
}

} // namespace llmc
