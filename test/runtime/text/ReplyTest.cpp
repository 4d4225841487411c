#include "runtime/text/reply/ReplyParser.h"
#include "runtime/text/tokenizer/Escapes.h"

#include <gmock/gmock.h>

#include <random>

namespace llmc::test {
namespace {

ReplySyntax syntaxWith(std::string_view signature) {
  const auto tools = std::make_shared<OrderedJson>(OrderedJson::parse(R"({"g": {}, "f": {
      "$defs": {"Zip": {"type": "string"}},
      "properties": {"zip": {"$ref": "#/$defs/Zip"}, "code": {"enum": ["7", 8]},
                     "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}})"));
  return {.format = &*std::ranges::find(replyFormats(), signature, &ReplyFormat::signature),
          .mostCalls = INT64_MAX,
          .tools = tools};
}

/// Whole, and in pieces of every size.
void expectReply(const ReplySyntax &syntax, std::string_view text, const Reply &expected) {
  for (size_t size = 1; size <= text.size(); ++size) {
    ReplyParser parser(syntax);
    Reply reply;
    for (size_t at = 0; at < text.size(); at += size)
      reply.append(parser.push(text.substr(at, size)));
    reply.append(parser.finish());
    ASSERT_EQ(messageOf(reply), messageOf(expected)) << "in pieces of " << size;
  }
}

const ToolCall kFirst{"f", R"({"a":"}</tool_call>\"'","n":[1,true,null]})"}, kSecond{"g", "{}"};
constexpr std::string_view kArguments = R"({"a": "}</tool_call>\"'", "n": [1, true, null]})";

TEST(Replies, Hermes) {
  expectReply(syntaxWith("<tool_call>"),
              fmt::format("<think>\nHm.\n\nSo.\n</think>\n\nWell <b>.\n<tool_call>\n{{\"name\": "
                          "\"f\", \"arguments\": {}}}\n"
                          "</tool_call>\n<tool_call>{{\"name\": \"g\"}}</tool_call>\n",
                          kArguments),
              {"Hm.\n\nSo.", "Well <b>.", {kFirst, kSecond}});
}

TEST(Replies, Llama) {
  const ReplySyntax syntax = syntaxWith("<|start_header_id|>");
  for (const char *mark : {"", "<|python_tag|>"})
    expectReply(syntax, fmt::format(R"({}{{"name": "f", "parameters": {}}})", mark, kArguments),
                {.calls = {kFirst}});
  for (const char *text :
       {R"({"name": "Ada", "age": 3})", R"({"name": "Ada"})", R"(See {"name": "g"})", "{"})
    expectReply(syntax, text, {.content = text});
}

TEST(Replies, Mistral) {
  expectReply(
      syntaxWith("[TOOL_CALLS]"),
      fmt::format(
          R"([TOOL_CALLS] [{{"name": "f", "arguments": {}}}, {{"name": "g", "arguments": "{{}}"}}])",
          kArguments),
      {.calls = {kFirst, kSecond}});
  expectReply(
      syntaxWith("[ARGS]"),
      fmt::format("[THINK]Hm[/THINK][TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]g[ARGS]{{}}", kArguments),
      {"Hm", "", {kFirst, kSecond}});
}

TEST(Replies, XmlTakesItsTypesFromTheSchema) {
  expectReply(syntaxWith("<parameter="),
              "<tool_call>\n<function=f>\n<parameter=zip>\n123\n</"
              "parameter>\n<parameter=n>\n123\n</parameter>\n"
              "<parameter=on>\nTrue\n</parameter>\n<parameter=say>\nit's\n\"so\n</parameter>\n</"
              "function>\n</tool_call>",
              {.calls = {{"f", R"({"zip":"123","n":123,"on":true,"say":"it's\n\"so"})"}}});
  expectReply(syntaxWith("<parameter="),
              "<tool_call><function=f><parameter=code> "
              "7\t</parameter><parameter=maybe>null</parameter></function></tool_call>",
              {.calls = {{"f", R"({"code":"7","maybe":null})"}}});
}

TEST(Replies, Glm) {
  expectReply(
      syntaxWith("<arg_key>"),
      "<think>Hm</think><tool_call>f\n<arg_key>zip</arg_key>\n<arg_value>123</arg_value>\n"
      "<arg_key>n</arg_key><arg_value>[1]</arg_value>\n</tool_call><tool_call>g</tool_call>",
      {"Hm", "", {{"f", R"({"zip":"123","n":[1]})"}, kSecond}});
}

TEST(Replies, Gemma) {
  expectReply(syntaxWith("<|tool_call>"),
              "<|channel>thought\nHm\n<channel|>"
              R"(<|tool_call>call:f{a:<|"|>}</tool_call>"'<|"|>,n:[1,true,null]}<tool_call|>)"
              "<|tool_call>call:g{}<tool_call|>",
              {"Hm", "", {kFirst, kSecond}});
}

TEST(Replies, Python) {
  expectReply(
      syntaxWith("<|tool_call_start|>"),
      R"(<|tool_call_start|>[f(a='}</tool_call>"\'', n=(1, True, None,)), g()]<|tool_call_end|>Done.)",
      {"", "Done.", {kFirst, kSecond}});
  expectReply(syntaxWith("<|tool_call_start|>"),
              R"(<|tool_call_start|>[{"name": "g", "arguments": {}}]<|tool_call_end|>)",
              {.calls = {kSecond}});
}

TEST(Replies, PythonOnLinesOfItsOwn) {
  expectReply(
      syntaxWith("<function_calls>"),
      "<function_calls>f(a=\"}</tool_call>\\\"'\", n=[1, true, null])\ng()</function_calls>",
      {.calls = {kFirst, kSecond}});
}

TEST(Replies, DeepSeek) {
  for (const char *call :
       {"<｜tool▁call▁begin｜>{}<｜tool▁sep｜>{}<｜tool▁call▁end｜>",
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{}\n```json\n{}\n```<｜tool▁call▁end｜>\n"})
    expectReply(syntaxWith(kListedSeparator),
                fmt::format("<think>Hm</think>So.<｜tool▁calls▁begin｜>{}{}<｜tool▁calls▁end｜>",
                            fmt::format(fmt::runtime(call), "f", kArguments),
                            fmt::format(fmt::runtime(call), "g", "{}")),
                {"Hm", "So.", {kFirst, kSecond}});
}

TEST(Replies, Harmony) {
  const ReplySyntax syntax = syntaxWith("<|channel|>");
  const std::string thought = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant";
  expectReply(syntax, thought + "<|channel|>final<|message|>Yes <|", {"Hm", "Yes <|"});
  for (const char *header : {"<|channel|>commentary to=functions.f <|constrain|>json",
                             " to=functions.f<|channel|>commentary json"})
    for (const std::string &before : {thought, std::string()})
      expectReply(syntax, fmt::format("{}{}<|message|>{}", before, header, kArguments),
                  {before.empty() ? "" : "Hm", "", {kFirst}});
  expectReply(syntax,
              "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
              "<|channel|>commentary to=functions.g<|message|>{}",
              {"", "Wait.", {kSecond}});
  expectReply(syntax, thought + "<|chan", {"Hm", ""});
  expectReply(syntax, "tomorrow", {"", "tomorrow"});
}

TEST(Replies, WhatIsNoCallStaysContent) {
  for (const char *text : {" a \n", "a <tool_call>oops</tool_call> b", "<tool_call>{\"name\": \"f",
                           "<thin", "a <think>b</think>", "a <tool_c"})
    expectReply(syntaxWith(""), text, {.content = text});
  ReplySyntax syntax = syntaxWith("");
  const std::string call = R"(<tool_call>{"name": "g"}</tool_call>)";
  syntax.mostCalls = 1;
  expectReply(syntax, call + call, {.calls = {kSecond}});
  syntax.mostCalls = 0;
  expectReply(syntax, call, {.content = call});
}

TEST(Replies, MayStartInsideAThought) {
  ReplySyntax syntax = syntaxWith("");
  syntax.startsInThought = true;
  expectReply(syntax, "Hm</think> Yes", {"Hm", "Yes"});
  expectReply(syntax, "Cut of", {"Cut of", ""});
}

TEST(Escapes, HideEverySpecialTokenEvenAcrossTextsAndLoseNothing) {
  const std::vector<std::string> specials = {"<|end|>", "<s>", "§"};
  const std::vector<std::string> parts = {"<", "|", "end",          "|>", "<|end|>",     "s>",
                                          "§", " ", "\xEF\xB7\x90", "60", "\xEF\xB7\x91"};
  tokenizer::Escaper escaper;
  for (const std::string &special : specials)
    escaper.add(special);
  std::minstd_rand random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::string plain, joined;
    for (int text = 0; text < 3; ++text) {
      std::string own;
      for (int count = random() % 5; count > 0; --count)
        own += parts[random() % parts.size()];
      std::string escaped = escaper.escape(own, /*everywhere=*/trial % 3 == 0);
      // As a template that trims each message would.
      for (; trial % 2 && own.ends_with(' '); own.pop_back())
        escaped.pop_back();
      plain += own;
      joined += escaped;
    }
    ASSERT_EQ(tokenizer::unescape(joined), plain);
    for (const std::string &special : specials)
      ASSERT_EQ(joined.find(special), joined.npos) << plain;
  }
}

} // namespace
} // namespace llmc::test
