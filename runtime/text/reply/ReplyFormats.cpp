#include "runtime/text/reply/ReplySyntax.h"

namespace llmc {

std::span<const ReplyFormat> replyFormats() {
  using enum CallNotation;
  static constexpr ReplyFormat kFormats[] = {
      // Qwen3-Coder and Qwen3.5.
      {"<parameter=", Xml, "<tool_call>", "</tool_call>", "\n"},
      // GLM-4.5 and later.
      {"<arg_key>", KeyValue, "<tool_call>", "</tool_call>"},
      // Gemma 4.
      {"<|tool_call>", Braces, "<|tool_call>", "<tool_call|>", "", R"(<|"|>)", false,
       "<|channel>thought", "<channel|>"},
      // gpt-oss.
      {"<|channel|>",
       Harmony,
       "",
       "",
       "",
       kHeaderEnd,
       false,
       "<|channel|>analysis",
       "<|end|>",
       {"<|start|>", "<|constrain|>"}},
      // DeepSeek-V3 and R1, and then V3.1.
      {"<｜tool▁sep｜>' + tool['function']['name']",
       Fenced,
       "<｜tool▁calls▁begin｜>",
       "<｜tool▁calls▁end｜>",
       "",
       kListedSeparator,
       false,
       "<think>",
       "</think>",
       {kListedOpen, kListedClose}},
      {kListedSeparator,
       Listed,
       "<｜tool▁calls▁begin｜>",
       "<｜tool▁calls▁end｜>",
       "",
       kListedSeparator,
       false,
       "<think>",
       "</think>",
       {kListedOpen, kListedClose}},
      // OLMo 3.
      {"<function_calls>", Python, "<function_calls>", "</function_calls>"},
      // Phi-4-mini, and Granite 3.
      {"<|/tool|>", Json, "<|tool_call|>", "<|/tool_call|>"},
      {"<|tool_call|>", Json, "<|tool_call|>"},
      // LFM2.
      {"<|tool_list_start|>", Python, "<|tool_call_start|>", "<|tool_call_end|>"},
      {"<|tool_call_start|>", Python, "<|tool_call_start|>", "<|tool_call_end|>"},
      // Mistral's later models, and its earlier ones.
      {"[ARGS]", NameJson, "[TOOL_CALLS]", "", "", "[ARGS]", false, "[THINK]", "[/THINK]"},
      {"[TOOL_CALLS]", Json, "[TOOL_CALLS]"},
      // Hermes, Qwen2.5 and Qwen3. Some of their relatives also have Llama's marks.
      {"<tool_call>", Json, "<tool_call>", "</tool_call>", "\n"},
      // Llama 3.
      {"<|start_header_id|>", Json, "<|python_tag|>", "", "", "parameters", true},
      {"", Json, "<tool_call>", "</tool_call>", "\n"},
  };
  return kFormats;
}

} // namespace llmc
