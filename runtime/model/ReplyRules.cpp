#include "runtime/model/ReplyRules.h"

#include "runtime/text/Unicode.h"

#include <algorithm>

namespace llmc {
namespace {

using enum Pattern::Kind;

struct Tool {
  std::string name;
  OrderedJson parameters;
};

/// OpenAI's form wraps each in "function", and templates also take them bare.
std::vector<Tool> listTools(const OrderedJson &tools) {
  std::vector<Tool> listed;
  for (const OrderedJson &tool : tools) {
    const OrderedJson &function = tool.contains("function") ? tool["function"] : tool;
    if (!function.contains("name") || !function["name"].is_string())
      continue;
    OrderedJson parameters = function.value("parameters", OrderedJson());
    if (!parameters.is_object())
      parameters = {{"properties", OrderedJson::object()}};
    // A function without parameters takes none, though the schema of one allows any.
    if (parameters.contains("properties") && parameters["properties"].empty())
      parameters.emplace("additionalProperties", false);
    if (!parameters.contains("type"))
      parameters["type"] = "object";
    listed.push_back({function["name"], std::move(parameters)});
  }
  return listed;
}

bool takesText(const OrderedJson &schema) {
  if (!schema.is_object())
    return false;
  const auto any = [&](const char *keyword, auto test) {
    const OrderedJson values = schema.value(keyword, OrderedJson());
    return std::any_of(values.begin(), values.end(), test);
  };
  return any("type", [](const OrderedJson &type) { return type == "string"; }) ||
         any("enum", [](const OrderedJson &value) { return value.is_string(); }) ||
         any("anyOf", takesText);
}

Pattern callOf(const Tool &tool, const ReplyFormat &format) {
  std::string before = fmt::format("{}{}", format.opensAreOptional ? "" : format.callOpen,
                                   format.padding),
              after;
  const std::string json =
      fmt::format(R"({{"name": {}, "{}": )", OrderedJson(tool.name).dump(), format.argumentsKey);
  switch (format.notation) {
  case CallNotation::Json:
  case CallNotation::Python:
    // The models that have no padding write a list of calls.
    before += format.padding.empty() && !format.opensAreOptional ? "[" + json : json;
    after = format.padding.empty() && !format.opensAreOptional ? "}]" : "}";
    break;
  case CallNotation::NameJson:
    before.append(tool.name).append(format.argumentsKey);
    break;
  case CallNotation::Xml:
    before += fmt::format("<function={}>\n", tool.name);
    after = "\n</function>";
    break;
  }
  after.append(format.padding).append(format.callClose);
  const Pattern::Kind arguments =
      format.notation == CallNotation::Xml ? XmlParameters : Pattern::Kind::Json;
  return {Sequence, "", {{Literal, before}, {arguments, tool.parameters.dump()}, {Literal, after}}};
}

Result<Pattern> anyCallOf(const OrderedJson &tools, const std::string &name,
                          const ReplyFormat &format) {
  Pattern calls{Choice};
  for (const Tool &tool : listTools(tools))
    if (name.empty() || tool.name == name)
      calls.parts.push_back(callOf(tool, format));
  if (calls.parts.empty())
    return name.empty()
               ? fail(R"(tool_choice requires a call, but there are no "tools")")
               : fail(R"(tool_choice names {}, which is not among the "tools")", excerpt(name));
  return calls;
}

} // namespace

const ReplyFormat &replyFormatOf(const ChatTemplate &chat) {
  return *std::ranges::find_if(
      replyFormats(), [&](const ReplyFormat &format) { return chat.contains(format.signature); });
}

std::vector<int32_t> specialMarksOf(const ReplyFormat &format, const Tokenizer &tokenizer) {
  std::vector<int32_t> marks;
  for (const std::string_view mark : {format.callOpen, format.callClose, format.argumentsKey,
                                      format.thoughtOpen, format.thoughtClose})
    if (const auto ids = tokenizer.encode(mark, false); ids.ok())
      std::ranges::copy_if(*ids, std::back_inserter(marks),
                           [&](int32_t id) { return tokenizer.specialText(id) == mark; });
  return marks;
}

ReplySyntax replySyntaxOf(const ReplyFormat &format, std::string_view prompt,
                          const OrderedJson &tools, const GenerationSettings &settings) {
  prompt = prompt.substr(0, prompt.find_last_not_of(" \n") + 1);
  ReplySyntax syntax{&format, prompt.ends_with(format.thoughtOpen)};
  if (tools.empty() || settings.toolChoice.kind == ToolChoice::Kind::None) {
    syntax.isVerbatim = settings.format.kind != OutputFormat::Kind::Text;
    return syntax;
  }
  syntax.mostCalls = settings.parallelToolCalls.value_or(true) ? INT64_MAX : 1;
  ReplySyntax::TextParameters texts;
  for (const auto &[name, parameters] : listTools(tools))
    if (parameters.contains("properties"))
      for (const auto &[key, schema] : parameters["properties"].items())
        texts[{name, key}] = takesText(schema);
  syntax.textParameters = std::make_shared<ReplySyntax::TextParameters>(std::move(texts));
  return syntax;
}

Result<std::optional<Pattern>> replyPatternOf(const ReplySyntax &syntax, const OrderedJson &tools,
                                              const GenerationSettings &settings) {
  const bool mustCall = settings.toolChoice.kind == ToolChoice::Kind::Required;
  if (!mustCall && settings.format.kind == OutputFormat::Kind::Text)
    return std::nullopt;
  Pattern pattern{settings.format.kind == OutputFormat::Kind::Regex ? Regex : Pattern::Kind::Json,
                  settings.format.source};
  if (mustCall && !syntax.format)
    return fail(R"(tool_choice needs "messages" and "tools")");
  // Beside a format, the model may still call a tool.
  if (mustCall || syntax.mostCalls > 0) {
    LLMC_ASSIGN(Pattern calls, anyCallOf(tools, settings.toolChoice.name, *syntax.format));
    if (!mustCall)
      calls.parts.push_back(std::move(pattern));
    pattern = std::move(calls);
  }
  if (!syntax.startsInThought)
    return pattern;
  return Pattern{
      Sequence, "", {{Until, std::string(syntax.format->thoughtClose)}, std::move(pattern)}};
}

} // namespace llmc
