// Python's literals differ from JSON's only in their quotes, three words and tuples. So a list of
// calls is respelled as JSON, word by word: [f(a='x')] becomes [{"f": {"a": "x"}}].
#include "runtime/base/Json.h"
#include "runtime/text/reply/ToolCalls.h"

namespace llmc {
namespace {

/// Takes a string in either kind of quotes off the front of `rest`.
void respellString(std::string_view &rest, std::string &json) {
  const char quote = rest.front();
  json += '"';
  size_t at = 1;
  for (; at < rest.size() && rest[at] != quote; ++at) {
    if (rest[at] == '\\' && at + 1 < rest.size())
      json += rest[++at] == '\'' ? "'" : rest[at] == 'x' ? "\\u00" : rest.substr(at - 1, 2);
    else
      json += rest[at] == '"' ? "\\\"" : rest[at] == '\n' ? "\\n" : rest.substr(at, 1);
  }
  json += at < rest.size() ? "\"" : "";
  rest.remove_prefix(std::min(at + 1, rest.size()));
}

std::string respell(std::string_view rest) {
  const auto inWord = [](unsigned char each) {
    return std::isalnum(each) || each == '_' || each == '.' || each == '-';
  };
  std::string json;
  std::vector<std::string_view> closers; // For each open parenthesis.
  while (!rest.empty()) {
    if (rest.front() == '"' || rest.front() == '\'') {
      respellString(rest, json);
      continue;
    }
    const size_t length =
        std::max<size_t>(std::ranges::find_if_not(rest, inWord) - rest.begin(), 1);
    const std::string word(rest.substr(0, length));
    rest.remove_prefix(std::min(rest.find_first_not_of(" \n", length), rest.size()));
    if (inWord(word[0]) && (rest.starts_with('(') || rest.starts_with('='))) {
      json += rest.front() == '(' ? "{\"" + word + "\":{" : "\"" + word + "\":";
      if (rest.front() == '(')
        closers.emplace_back("}}");
      rest.remove_prefix(1);
    } else if (word == "(") {
      json += '[';
      closers.emplace_back("]");
    } else if (word == ")" && !closers.empty()) {
      json += closers.back();
      closers.pop_back();
      // Calls may follow each other without a comma.
      if (closers.empty() && !rest.empty() && inWord(rest.front()))
        json += ',';
    } else if (word != "," || rest.find_first_of(")]}") != 0) {
      json += word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
    }
  }
  return json;
}

} // namespace

std::optional<std::vector<ToolCall>> readPythonCalls(std::string_view body) {
  const Result<OrderedJson> list =
      parseOrderedJson(body.starts_with('[') ? respell(body) : "[" + respell(body) + "]");
  if (!list.ok() || list->empty())
    return std::nullopt;
  std::vector<ToolCall> calls;
  for (const OrderedJson &call : *list) {
    if (!call.is_object() || call.size() != 1 || !call.front().is_object())
      return std::nullopt;
    calls.push_back({call.begin().key(), call.front().dump()});
  }
  return calls;
}

} // namespace llmc
