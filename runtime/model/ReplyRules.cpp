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

Pattern callOf(const Tool &tool, const ReplyFormat &format) {
  std::string before = fmt::format("{}{}", format.opensAreOptional ? "" : format.callOpen,
                                   format.padding),
              after;
  const std::string json =
      fmt::format(R"({{"name": {}, "{}": )", OrderedJson(tool.name).dump(), format.argumentsKey);
  Pattern arguments{Pattern::Kind::Json, tool.parameters.dump()};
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
  case CallNotation::Listed:
    before += fmt::format("{}{}{}", kListedOpen, tool.name, kListedSeparator);
    after = kListedClose;
    break;
  case CallNotation::Fenced:
    before += fmt::format("{}function{}{}\n```json\n", kListedOpen, kListedSeparator, tool.name);
    after = fmt::format("\n```{}", kListedClose);
    break;
  case CallNotation::Harmony:
    before += fmt::format("<|channel|>commentary {}{} <|constrain|>json{}", kRecipient, tool.name,
                          kHeaderEnd);
    break;
  case CallNotation::Xml:
    before += fmt::format("<function={}>\n", tool.name);
    after = "\n</function>";
    arguments.style = "qwen_xml";
    break;
  case CallNotation::KeyValue:
    before += tool.name;
    arguments.style = "glm_xml";
    break;
  case CallNotation::Braces:
    before += "call:" + tool.name;
    arguments.style = "gemma";
    arguments.quote = format.argumentsKey;
    break;
  }
  after.append(format.padding).append(format.callClose);
  if (!arguments.style.empty())
    arguments.kind = Arguments;
  return {Sequence, "", {{Literal, before}, std::move(arguments), {Literal, after}}};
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

std::optional<int32_t> specialTokenOf(std::string_view mark, const Tokenizer &tokenizer) {
  if (const auto ids = tokenizer.encode(mark, false); ids.ok())
    for (const int32_t id : *ids)
      if (const std::string_view text = tokenizer.specialText(id);
          !text.empty() && mark.starts_with(text))
        return id;
  return std::nullopt;
}

} // namespace

const ReplyFormat &replyFormatOf(const ChatTemplate &chat, const Tokenizer &tokenizer) {
  const std::span known = replyFormats().first(replyFormats().size() - 1);
  for (const ReplyFormat &format : known)
    if (chat.contains(format.signature))
      return format;
  // A template may leave calls to the content of its messages.
  for (const ReplyFormat &format : known)
    if (format.signature == format.callOpen && specialTokenOf(format.callOpen, tokenizer))
      return format;
  return replyFormats().back();
}

std::vector<int32_t> specialMarksOf(const ReplyFormat &format, const Tokenizer &tokenizer) {
  std::vector<int32_t> marks;
  for (const std::string_view mark :
       {format.callOpen, format.callClose, format.argumentsKey, format.thoughtOpen,
        format.thoughtClose, format.otherMarks[0], format.otherMarks[1]})
    if (const std::optional<int32_t> token = specialTokenOf(mark, tokenizer))
      marks.push_back(*token);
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
  OrderedJson::object_t schemas;
  for (auto &[name, parameters] : listTools(tools))
    schemas.emplace_back(name, std::move(parameters));
  syntax.tools = std::make_shared<OrderedJson>(std::move(schemas));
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
  const bool hasHeaders = syntax.format && syntax.format->notation == CallNotation::Harmony;
  if (hasHeaders)
    pattern = {Sequence,
               "",
               {{Literal, fmt::format("<|channel|>final{}", kHeaderEnd)}, std::move(pattern)}};
  // Beside a format, the model may still call a tool.
  if (mustCall || syntax.mostCalls > 0) {
    LLMC_ASSIGN(Pattern calls, anyCallOf(tools, settings.toolChoice.name, *syntax.format));
    if (!mustCall)
      calls.parts.push_back(std::move(pattern));
    pattern = std::move(calls);
  }
  // The model opens its thought itself.
  if (hasHeaders && !mustCall) {
    const Pattern afterThought{
        Sequence,
        "",
        {{Literal, fmt::format("{}{}", syntax.format->thoughtOpen, kHeaderEnd)},
         {Until, std::string(syntax.format->thoughtClose)},
         {Literal, "<|start|>assistant"},
         pattern}};
    return Pattern{Choice, "", {afterThought, std::move(pattern)}};
  }
  if (!syntax.startsInThought)
    return pattern;
  const std::string close(syntax.format->thoughtClose);
  const Pattern thought =
      mustCall ? Pattern{Literal, "\n" + close + "\n\n"} : Pattern{Until, close};
  return Pattern{Sequence, "", {thought, std::move(pattern)}};
}

} // namespace llmc
