#include "runtime/text/tokenizer/TokenizerClass.h"

#include "runtime/base/Files.h"
#include "runtime/text/Unicode.h"

namespace llmc::tokenizer {
namespace {

using Class = TokenizerClass;

constexpr std::pair<std::string_view, Class> kClassNames[] = {
    {"TokenizersBackend", Class::Plain}, {"PreTrainedTokenizer", Class::Plain},
    {"PythonBackend", Class::Plain},     {"BloomTokenizer", Class::Plain},
    {"LlamaTokenizer", Class::Llama},    {"CodeLlamaTokenizer", Class::CodeLlama},
    {"Qwen2Tokenizer", Class::Qwen2},    {"GPT2Tokenizer", Class::Gpt2},
    {"GemmaTokenizer", Class::Gemma},    {"GPTNeoXTokenizer", Class::GptNeoX},
    {"Qwen3_5Tokenizer", Class::Qwen35}};

/// By model_type, as transformers registers them. Most families have none.
constexpr std::pair<std::string_view, Class> kDefaultClasses[] = {
    {"gemma", Class::Gemma},        {"gemma2", Class::Gemma},    {"gemma3", Class::Gemma},
    {"gemma3_text", Class::Gemma},  {"gpt2", Class::Gpt2},       {"qwen2_moe", Class::Qwen2},
    {"qwen3", Class::Qwen2},        {"qwen3_moe", Class::Qwen2}, {"qwen3_next", Class::Qwen2},
    {"qwen3_5_text", Class::Qwen35}};
/// For these types transformers distrusts the name in the files.
constexpr std::pair<std::string_view, Class> kImposedClasses[] = {
    {"glm4_moe", Class::Plain},
    {"granite", Class::Plain},
    {"granitemoehybrid", Class::Plain},
    {"ministral3", Class::Plain},
    {"mistral", Class::Plain},
    {"mistral3", Class::Plain},
    {"mixtral", Class::Plain},
    {"olmo3", Class::Plain},
    {"phi3", Class::Plain},
    {"qwen2", Class::Qwen2},
    {"qwen3_5", Class::Qwen35},
    {"qwen3_5_moe", Class::Qwen35},
    {"qwen3_5_moe_text", Class::Qwen35}};

constexpr char kQwen2Words[] = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
                               R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr char kQwen35Words[] =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
    R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr char kMistralWords[] =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

std::optional<Class> lookUp(std::span<const std::pair<std::string_view, Class>> table,
                            std::string_view name) {
  for (const auto &[key, kind] : table)
    if (key == name)
      return kind;
  return std::nullopt;
}

Json sequence(const char *key, Json steps) { return {{"type", "Sequence"}, {key, steps}}; }

Json replace(const char *from, const char *to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

Json splitBy(const char *regex) {
  return {{"type", "Split"}, {"pattern", {{"Regex", regex}}}, {"behavior", "Isolated"}};
}

Json byteLevel(bool addPrefixSpace, bool useRegex) {
  return {{"type", "ByteLevel"}, {"add_prefix_space", addPrefixSpace}, {"use_regex", useRegex}};
}

void buildByteLevel(const TokenizerConfig &config, Json &file) {
  const bool addPrefixSpace = config.addPrefixSpace.value_or(false);
  if (config.kind != Class::Gpt2)
    file["normalizer"] = {{"type", "NFC"}};
  const char *words = config.kind == Class::Qwen2 ? kQwen2Words : kQwen35Words;
  file["pre_tokenizer"] =
      config.kind == Class::Qwen2 || config.kind == Class::Qwen35
          ? sequence("pretokenizers",
                     Json::array({splitBy(words), byteLevel(addPrefixSpace, false)}))
          : byteLevel(addPrefixSpace, true);
  file["decoder"] = {{"type", "ByteLevel"}};
  if (config.kind == Class::GptNeoX)
    file["post_processor"] = nullptr;
}

void buildByteFallback(const TokenizerConfig &config, Json &file) {
  Json &model = file["model"];
  model["fuse_unk"] = model["byte_fallback"] = true;
  if (const AddedToken *unknown = config.named("unk_token"); unknown && config.kind != Class::Llama)
    model["unk_token"] = unknown->content;

  Json decoders = Json::array({replace("▁", " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
  if (config.kind == Class::Gemma) {
    file["normalizer"] = replace(" ", "▁");
  } else {
    const bool addPrefixSpace = config.addPrefixSpace.value_or(true);
    const char *scheme = config.legacy && config.kind == Class::Llama ? "always" : "first";
    file["pre_tokenizer"] = {{"type", "Metaspace"},
                             {"replacement", "▁"},
                             {"prepend_scheme", addPrefixSpace ? scheme : "never"},
                             {"split", false}};
    if (addPrefixSpace || config.kind == Class::CodeLlama)
      decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1U}, {"stop", 0U}});
  }
  file["decoder"] = sequence("decoders", std::move(decoders));
}

void fixMistralRegex(Json &words) {
  const Json type = Section(words)["type"].json();
  if (type == "Sequence" && words["pretokenizers"].is_array())
    words["pretokenizers"][0] = splitBy(kMistralWords);
  else if (!words.is_null())
    words = sequence("pretokenizers",
                     Json::array({splitBy(kMistralWords),
                                  type == "Metaspace" ? byteLevel(false, false) : words}));
}

} // namespace

Status chooseClass(Section settings, Section model, const std::filesystem::path &tokenizerFolder,
                   TokenizerConfig &config) {
  LLMC_ASSIGN(const std::string type, model.text("model_type", ""));
  LLMC_ASSIGN(const std::string namedByModel, model.text("tokenizer_class", ""));
  LLMC_ASSIGN(const std::string given, settings.text("tokenizer_class", namedByModel));
  std::string_view name = given;
  if (name.ends_with("Fast"))
    name.remove_suffix(4);
  const bool hasOwnCode =
      settings["auto_map"].json().is_array() || settings["auto_map"]["AutoTokenizer"].present();

  LLMC_ASSIGN(const std::string version, model.text("transformers_version", ""));
  config.fixMistralRegex = settings["fix_mistral_regex"].json() == true &&
                           (type == "mistral" || type == "mistral3") &&
                           (version.empty() || version.starts_with("4."));

  const std::optional<Class> imposed = lookUp(kImposedClasses, type);
  if (name.empty() || (imposed && !hasOwnCode)) {
    config.kind = imposed.value_or(lookUp(kDefaultClasses, type).value_or(Class::Plain));
    return {};
  }
  const std::optional<Class> named = lookUp(kClassNames, name);
  if (!named && !hasOwnCode)
    return fail(R"(tokenizer_class {} is not supported; "TokenizersBackend" takes tokenizer.json )"
                "as it is",
                excerpt(given));
  config.kind = named.value_or(Class::Plain);
  // Many byte-level tokenizers name Llama's class by mistake.
  if (config.kind == Class::Llama && !hasOwnCode) {
    const Result<std::string> file =
        readFile(tokenizerFolder / "tokenizer.json", kMaxJsonFileBytes);
    if (file.ok() && file->find(R"("ByteLevel")") != std::string::npos)
      config.kind = Class::Plain;
  }
  return {};
}

std::vector<std::pair<const char *, const char *>> defaultTokensOf(Class kind) {
  static constexpr char kEnd[] = "<|endoftext|>";
  switch (kind) {
  case Class::Llama:
    return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  case Class::CodeLlama:
    return {{"bos_token", "<s>"},       {"eos_token", "</s>"},      {"unk_token", "<unk>"},
            {"prefix_token", "▁<PRE>"}, {"middle_token", "▁<MID>"}, {"suffix_token", "▁<SUF>"},
            {"eot_token", "▁<EOT>"},    {"fill_token", "<FILL_ME>"}};
  case Class::Qwen2:
  case Class::Qwen35:
    return {{"eos_token", kEnd}, {"unk_token", kEnd}, {"pad_token", kEnd}};
  case Class::Gpt2:
    return {{"bos_token", kEnd}, {"eos_token", kEnd}, {"unk_token", kEnd}};
  case Class::GptNeoX:
    return {{"bos_token", kEnd},
            {"eos_token", kEnd},
            {"unk_token", kEnd},
            {"pad_token", "<|padding|>"}};
  case Class::Gemma:
    return {{"bos_token", "<bos>"},
            {"eos_token", "<eos>"},
            {"unk_token", "<unk>"},
            {"pad_token", "<pad>"},
            {"mask_token", "<mask>"}};
  case Class::Plain:
    break;
  }
  return {};
}

void applyClass(const TokenizerConfig &config, size_t vocabularySize, Json &file) {
  if (config.kind != Class::Plain && file["model"].is_object()) {
    for (const char *key : {"unk_token", "fuse_unk", "byte_fallback", "ignore_merges", "dropout",
                            "continuing_subword_prefix", "end_of_word_suffix"})
      file["model"].erase(key);
    file["normalizer"] = file["pre_tokenizer"] = nullptr;
    if (config.kind == Class::Llama || config.kind == Class::CodeLlama ||
        config.kind == Class::Gemma)
      buildByteFallback(config, file);
    else
      buildByteLevel(config, file);
  }
  // transformers takes a smaller vocabulary for one of Mistral's older ones, which have no regex.
  if (config.fixMistralRegex && vocabularySize > 100'000)
    fixMistralRegex(file["pre_tokenizer"]);
}

} // namespace llmc::tokenizer
