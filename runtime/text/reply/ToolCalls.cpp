#include "runtime/text/reply/ToolCalls.h"

#include "runtime/text/reply/BareValue.h"

namespace llmc {
namespace {

using Calls = std::optional<std::vector<ToolCall>>;

/// Some models write the arguments as a string of JSON.
std::optional<std::string> argumentsOf(const OrderedJson &value) {
  const Result<OrderedJson> object =
      value.is_string() ? parseOrderedJson(value.get_ref<const std::string &>()) : value;
  return object.ok() && object->is_object() ? std::optional(object->dump()) : std::nullopt;
}

Calls readJson(std::string_view body) {
  Result<OrderedJson> parsed = parseOrderedJson(body);
  if (!parsed.ok() || parsed->empty())
    return std::nullopt;
  std::vector<ToolCall> calls;
  for (const OrderedJson &call : parsed->is_array() ? *parsed : OrderedJson::array({*parsed})) {
    if (!call.contains("name") || !call["name"].is_string())
      return std::nullopt;
    const char *key = call.contains("parameters") ? "parameters" : "arguments";
    const auto arguments =
        argumentsOf(call.value(key, call.size() == 1 ? OrderedJson::object() : OrderedJson()));
    if (!arguments)
      return std::nullopt;
    calls.push_back({call["name"], *arguments});
  }
  return calls;
}

Calls readNameAndJson(std::string_view body, std::string_view mark) {
  const size_t start = body.find(mark);
  if (start == body.npos)
    return std::nullopt;
  const auto arguments = argumentsOf(body.substr(start + mark.size()));
  // An id may follow the name, behind a mark of its own.
  const std::string name(withoutBlanks(body.substr(0, body.find('['))));
  return arguments && !name.empty() ? Calls({{name, *arguments}}) : std::nullopt;
}

Calls readListed(std::string_view body) {
  constexpr std::string_view kFence = "```";
  std::vector<ToolCall> calls;
  while (body.starts_with(kListedOpen)) {
    const size_t separator = body.find(kListedSeparator), end = body.find(kListedClose);
    if (end == body.npos || separator > end)
      return std::nullopt;
    std::string_view name = body.substr(0, separator).substr(kListedOpen.size());
    std::string_view json =
        withoutBlanks(body.substr(0, end).substr(separator + kListedSeparator.size()));
    if (const size_t fence = json.find(kFence), brace = json.find('{');
        fence < brace && brace != json.npos && json.ends_with(kFence)) {
      name = json.substr(0, fence);
      json = json.substr(brace, json.size() - brace - kFence.size());
    }
    const auto arguments = argumentsOf(json);
    if (!arguments || withoutBlanks(name).empty())
      return std::nullopt;
    calls.push_back({std::string(withoutBlanks(name)), *arguments});
    body = withoutBlanks(body.substr(end + kListedClose.size()));
  }
  return body.empty() && !calls.empty() ? Calls(calls) : std::nullopt;
}

/// `message` starts with its header, which names a recipient.
Calls readHarmony(std::string_view message) {
  const std::string_view name = message.substr(message.find(kRecipient) + kRecipient.size());
  const size_t length = name.find_first_of(" \n<");
  const auto arguments = argumentsOf(message.substr(message.find(kHeaderEnd) + kHeaderEnd.size()));
  return arguments && length > 0 ? Calls({{std::string(name.substr(0, length)), *arguments}})
                                 : std::nullopt;
}

/// Takes `<TAG=name>content</TAG>` off the front of `rest`.
std::optional<std::pair<std::string, std::string_view>> takeElement(std::string_view &rest,
                                                                    const std::string &tag) {
  const std::string open = "<" + tag + "=", close = "</" + tag + ">";
  const size_t nameEnd = rest.find('>');
  const size_t end = tag == "function" ? rest.rfind(close) : rest.find(close, nameEnd);
  if (!rest.starts_with(open) || end == rest.npos || end < nameEnd)
    return std::nullopt;
  std::pair element(std::string(rest.substr(open.size(), nameEnd - open.size())),
                    rest.substr(nameEnd + 1, end - nameEnd - 1));
  rest = withoutBlanks(rest.substr(end + close.size()));
  return element;
}

Calls readXml(std::string_view body, const ReplySyntax &syntax) {
  const auto function = takeElement(body, "function");
  if (!function || !body.empty())
    return std::nullopt;
  const OrderedJson schema = syntax.tools->value(function->first, OrderedJson());
  OrderedJson arguments = OrderedJson::object();
  for (std::string_view rest = withoutBlanks(function->second); !rest.empty();) {
    const auto parameter = takeElement(rest, "parameter");
    if (!parameter)
      return std::nullopt;
    arguments[parameter->first] = readBareValue(parameter->second, parameter->first, schema);
  }
  return Calls({{function->first, arguments.dump()}});
}

/// Takes `<TAG>content</TAG>` off the front of `rest`.
std::optional<std::string_view> takeTagged(std::string_view &rest, const std::string &tag) {
  const std::string open = "<" + tag + ">", close = "</" + tag + ">";
  const size_t end = rest.find(close);
  if (!rest.starts_with(open) || end == rest.npos)
    return std::nullopt;
  const std::string_view content = rest.substr(open.size(), end - open.size());
  rest = withoutBlanks(rest.substr(end + close.size()));
  return content;
}

Calls readKeysAndValues(std::string_view body, const ReplySyntax &syntax) {
  const size_t start = std::min(body.find('<'), body.size());
  const std::string name(withoutBlanks(body.substr(0, start)));
  if (name.empty() || name.find_first_of(" \n{") != name.npos)
    return std::nullopt;
  const OrderedJson schema = syntax.tools->value(name, OrderedJson());
  OrderedJson arguments = OrderedJson::object();
  for (std::string_view rest = body.substr(start); !rest.empty();) {
    const auto key = takeTagged(rest, "arg_key"), value = takeTagged(rest, "arg_value");
    if (!key || !value)
      return std::nullopt;
    arguments[std::string(*key)] = readBareValue(*value, std::string(*key), schema);
  }
  return Calls({{name, arguments.dump()}});
}

/// It is JSON once its strings and keys have their quotes.
Calls readBraces(std::string_view body, std::string_view quote) {
  constexpr std::string_view kStart = "call:";
  const size_t brace = body.find('{');
  if (!body.starts_with(kStart) || brace == body.npos || brace == kStart.size())
    return std::nullopt;
  std::string json;
  for (std::string_view rest = body.substr(brace); !rest.empty();) {
    if (rest.starts_with(quote)) {
      const size_t end = rest.find(quote, quote.size());
      if (end == rest.npos)
        return std::nullopt;
      json += OrderedJson(rest.substr(quote.size(), end - quote.size())).dump();
      rest.remove_prefix(end + quote.size());
      continue;
    }
    const size_t end = std::min(rest.find_first_of("{}[],:<"), rest.size());
    const std::string_view word = rest.substr(0, std::max<size_t>(end, 1));
    const bool isKey = end > 0 && rest.substr(end).starts_with(':') && !withoutBlanks(word).empty();
    json += isKey ? OrderedJson(withoutBlanks(word)).dump() : word;
    rest.remove_prefix(word.size());
  }
  const auto arguments = argumentsOf(json);
  return arguments
             ? Calls({{std::string(body.substr(kStart.size(), brace - kStart.size())), *arguments}})
             : std::nullopt;
}

} // namespace

Calls readToolCalls(std::string_view body, const ReplySyntax &syntax) {
  body = withoutBlanks(body);
  switch (syntax.format->notation) {
  case CallNotation::NameJson:
    return readNameAndJson(body, syntax.format->argumentsKey);
  case CallNotation::Xml:
    return readXml(body, syntax);
  case CallNotation::KeyValue:
    return readKeysAndValues(body, syntax);
  case CallNotation::Braces:
    return readBraces(body, syntax.format->argumentsKey);
  case CallNotation::Listed:
  case CallNotation::Fenced:
    return readListed(body);
  case CallNotation::Harmony:
    return readHarmony(body);
  case CallNotation::Python:
    if (Calls calls = readPythonCalls(body))
      return calls;
    break;
  case CallNotation::Json:
    break;
  }
  return readJson(body);
}

} // namespace llmc
