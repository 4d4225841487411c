#include "runtime/checkpoint/gguf/GgufText.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

namespace llmc {
namespace {

constexpr size_t kMaxPieceBytes = 512, kMaxMergeBytes = 64 << 20;

/// llama.cpp's numbers.
constexpr int kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4, kUnused = 5;

/// A GGUF file has only a name for the way in which its tokenizer cuts text into words.
struct WordRule {
  std::string_view names; ///< With a space on either side of each.
  const char *regex;      ///< Null for GPT-2's.
  bool takesWholeWords = false, addsBos = false, normalizes = false, splitsDigits = false;
  std::array<const char *, 2> earlierRegexes = {}; ///< Each cuts the text before `regex` does.
};

#define LLMC_SUFFIXES R"((?i:'s|'t|'re|'ve|'m|'ll|'d))"
#define LLMC_LEAD R"([^\r\n\p{L}\p{N}]?)"
#define LLMC_UPPER R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])"
#define LLMC_LOWER R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])"
#define LLMC_NO_HAN(letters) "[" letters R"(&&\P{Han}])"
#define LLMC_SPACES R"(|\s*[\r\n]+|\s+(?!\S)|\s+)"
// clang-format off
constexpr char kLlama3Words[] =
    LLMC_SUFFIXES "|" LLMC_LEAD R"(\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*)" LLMC_SPACES;
constexpr char kQwen2Words[] =
    LLMC_SUFFIXES "|" LLMC_LEAD R"(\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)" LLMC_SPACES;
constexpr char kQwen35Words[] =
    LLMC_SUFFIXES "|" LLMC_LEAD R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" LLMC_SPACES;
constexpr char kTekkenWords[] =
    LLMC_LEAD LLMC_UPPER "*" LLMC_LOWER "+|" LLMC_LEAD LLMC_UPPER "+" LLMC_LOWER "*"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*)" LLMC_SPACES;
constexpr char kGpt4oWords[] =
    LLMC_LEAD LLMC_UPPER "*" LLMC_LOWER "+" LLMC_SUFFIXES "?|"
    LLMC_LEAD LLMC_UPPER "+" LLMC_LOWER "*" LLMC_SUFFIXES "?"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*)" LLMC_SPACES;
constexpr char kKimiWords[] =
    R"(\p{Han}+|)"
    LLMC_LEAD LLMC_NO_HAN(LLMC_UPPER) "*" LLMC_NO_HAN(LLMC_LOWER) "+" LLMC_SUFFIXES "?|"
    LLMC_LEAD LLMC_NO_HAN(LLMC_UPPER) "+" LLMC_NO_HAN(LLMC_LOWER) "*" LLMC_SUFFIXES "?"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*)" LLMC_SPACES;
constexpr char kDeepseekWords[] =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)"
    LLMC_SPACES;
// clang-format on

constexpr WordRule kWordRules[] = {
    {" gpt-2 phi-2 ", nullptr},
    {.names = " smollm starcoder refact ", .regex = nullptr, .splitsDigits = true},
    {" llama-bpe llama3 llama-v3 lfm2 ", kLlama3Words, true, true},
    {" glm4 ", kLlama3Words, true},
    {" dbrx smaug-bpe ", kLlama3Words},
    {.names = " qwen2 deepseek-r1-qwen ", .regex = kQwen2Words, .normalizes = true},
    {.names = " qwen35 ", .regex = kQwen35Words, .normalizes = true},
    {" tekken pixtral ", kTekkenWords, true, true},
    {" gpt-4o ", kGpt4oWords, true},
    {" kimi-k2 ", kKimiWords, true},
    {.names = " deepseek-v3 ",
     .regex = kDeepseekWords,
     .earlierRegexes = {R"(\p{N}{1,3})", R"([\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+)"}}};

/// Files state one end token, and llama.cpp knows the others by their text.
constexpr std::string_view kEndTokens[] = {
    "<|eot_id|>",    "<|eom_id|>",    "<|im_end|>",      "<|end|>", "<|return|>",       "<|call|>",
    "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>", "<turn|>", "<|tool_response>", "<eos>"};

const Json &lookUp(const Json &metadata, const std::string &key) {
  static const Json kAbsent;
  const auto found = metadata.find(key);
  return found == metadata.end() ? kAbsent : *found;
}

std::string textOf(const Json &value) { return value.is_string() ? value.get<std::string>() : ""; }

class Vocabulary {
public:
  explicit Vocabulary(const Json &metadata) : metadata_(metadata) {
    const Json &tokens = (*this)["tokens"], &types = (*this)["token_type"];
    for (size_t id = 0; tokens.is_array() && id < tokens.size(); ++id) {
      const bool hasType = types.is_array() && id < types.size() && types[id].is_number_integer();
      Token &token = tokens_.emplace_back("", hasType ? types[id].get<int>() : kNormal);
      if (tokens[id].is_string() && token.type != kUnused)
        token.text = tokens[id].get_ref<const std::string &>();
      if (token.type == kNormal && std::ranges::count(kEndTokens, token.text) > 0)
        token.type = kControl;
      if (!token.text.empty())
        ids_.emplace(token.text, id);
    }
  }

  const Json &operator[](const std::string &key) const {
    return lookUp(metadata_, "tokenizer.ggml." + key);
  }
  bool flag(const std::string &key, bool fallback) const {
    return (*this)[key].is_boolean() ? (*this)[key].get<bool>() : fallback;
  }
  /// Of the token with a role such as "bos".
  std::optional<size_t> idOf(const std::string &role) const {
    constexpr std::string_view kFirstPieces[] = {"unknown", "bos", "eos"}; // SentencePiece's.
    Json id = (*this)[role + "_token_id"];
    if (const auto *usual = std::ranges::find(kFirstPieces, role);
        id.is_null() && (*this)["model"] == "llama" && usual != std::end(kFirstPieces))
      id = usual - kFirstPieces;
    const bool exists = id.is_number_integer() && id.get<size_t>() < tokens_.size();
    return exists && !tokens_[id.get<size_t>()].text.empty() ? std::optional(id.get<size_t>())
                                                             : std::nullopt;
  }
  Json textOf(const std::string &role) const {
    return idOf(role) ? Json(tokens_[*idOf(role)].text) : Json();
  }

  Json endTokens() const {
    Json ends = Json::array();
    const auto add = [&](size_t id) {
      if (std::count(ends.begin(), ends.end(), id) == 0)
        ends.push_back(id);
    };
    for (const char *role : {"eos", "eot", "eom"})
      if (idOf(role))
        add(*idOf(role));
    // In gpt-oss's format, one reply has several messages, each with an <|end|>.
    for (const std::string_view text : kEndTokens)
      if (const auto found = ids_.find(text);
          found != ids_.end() && (text != "<|end|>" || !ids_.contains("<|return|>")))
        add(found->second);
    return ends;
  }

  /// All that does not depend on the kind of tokenizer.
  Json startFile(bool addsBos, bool stripsAfterTokens) const {
    Json file = {{"version", "1.0"}, {"added_tokens", Json::array()}};
    Json &model = file["model"] = {{"type", "BPE"}, {"vocab", Json::object()}};
    for (size_t id = 0; id < tokens_.size(); ++id) {
      const auto &[text, type] = tokens_[id];
      if (text.empty() || !model["vocab"].emplace(std::string(text), id).second ||
          (type != kUnknown && type != kControl && type != kUserDefined))
        continue;
      const bool keepsSpace = text == "<unk>" || text == "<s>" || text == "<|endoftext|>";
      file["added_tokens"].push_back({{"id", id},
                                      {"content", text},
                                      {"special", type != kUserDefined},
                                      {"normalized", type == kUserDefined && text.starts_with("▁")},
                                      {"single_word", false},
                                      {"lstrip", false},
                                      {"rstrip", stripsAfterTokens && !keepsSpace}});
    }
    Json single = Json::array(), specials = Json::object();
    const auto frame = [&](const std::string &role, bool fallback) {
      if (!idOf(role) || !flag("add_" + role + "_token", fallback))
        return;
      single.push_back({{"SpecialToken", {{"id", role}, {"type_id", 0}}}});
      specials[role] = {{"id", role},
                        {"ids", Json::array({*idOf(role)})},
                        {"tokens", Json::array({textOf(role)})}};
    };
    frame("bos", addsBos);
    single.push_back({{"Sequence", {{"id", "A"}, {"type_id", 0}}}});
    frame("eos", false);
    Json pair = single;
    pair.push_back({{"Sequence", {{"id", "B"}, {"type_id", 1}}}});
    file["post_processor"] = {{"type", "TemplateProcessing"},
                              {"single", single},
                              {"pair", pair},
                              {"special_tokens", specials}};
    return file;
  }

  /// SentencePiece joins the two neighbours that make the piece with the highest score.
  Result<Json> mergesByScore() const {
    const Json &scores = (*this)["scores"];
    std::vector<std::pair<double, size_t>> ranked;
    for (size_t id = 0; id < tokens_.size(); ++id) {
      const bool hasScore = scores.is_array() && id < scores.size() && scores[id].is_number();
      const double score = hasScore ? scores[id].get<double>() : 0;
      if (tokens_[id].type == kNormal)
        ranked.emplace_back(std::isnan(score) ? 0 : -score, id);
    }
    std::ranges::sort(ranked);
    Json merges = Json::array();
    size_t bytes = 0;
    for (const auto &[rank, id] : ranked) {
      const std::string_view text = tokens_[id].text;
      if (text.size() > kMaxPieceBytes)
        return fail("token {} has {} bytes; the limit is {}", id, text.size(), kMaxPieceBytes);
      for (size_t cut = 1; cut < text.size(); ++cut)
        if (ids_.contains(text.substr(0, cut)) && ids_.contains(text.substr(cut))) {
          merges.push_back(Json::array({text.substr(0, cut), text.substr(cut)}));
          bytes += text.size();
        }
      if (bytes > kMaxMergeBytes)
        return fail("the tokenizer's merges take more than the limit of {} bytes", kMaxMergeBytes);
    }
    return merges;
  }

private:
  struct Token {
    Token(std::string_view text, int type) : text(text), type(type) {}
    std::string_view text; ///< Empty for an id that has no token.
    int type;
  };

  const Json &metadata_;
  std::vector<Token> tokens_;
  std::unordered_map<std::string_view, size_t> ids_;
};

Json byteLevelFile(const Vocabulary &vocabulary) {
  const std::string name = textOf(vocabulary["pre"]);
  const auto *rule = std::ranges::find_if(kWordRules, [&](const WordRule &each) {
    return each.names.find(" " + name + " ") != std::string_view::npos;
  });
  const bool isKnown = rule != std::end(kWordRules);
  Json file = vocabulary.startFile(isKnown && rule->addsBos, false);
  file["model"]["merges"] = vocabulary["merges"].is_array() ? vocabulary["merges"] : Json::array();
  Json bytes = file["decoder"] = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}};
  if (!isKnown) {
    file["pre_tokenizer"]["type"] = name.empty() ? "no tokenizer.ggml.pre" : "GGUF's " + name;
    return file;
  }
  file["model"]["ignore_merges"] = rule->takesWholeWords;
  if (vocabulary.flag("normalizer.nfc", rule->normalizes))
    file["normalizer"]["type"] = "NFC";
  Json steps = Json::array();
  if (rule->splitsDigits)
    steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
  for (const char *regex : {rule->earlierRegexes[0], rule->earlierRegexes[1], rule->regex})
    if (regex)
      steps.push_back({{"type", "Split"},
                       {"pattern", {{"Regex", regex}}},
                       {"behavior", "Isolated"},
                       {"invert", false}});
  bytes["use_regex"] = !rule->regex;
  bytes["add_prefix_space"] = vocabulary.flag("add_space_prefix", false);
  steps.push_back(bytes);
  file["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
  return file;
}

Result<Json> sentencePieceFile(const Vocabulary &vocabulary, bool isPhi3) {
  // Phi-3's special tokens take the white space after them, which no key says.
  Json file = vocabulary.startFile(true, /*stripsAfterTokens=*/isPhi3);
  LLMC_ASSIGN(file["model"]["merges"], vocabulary["merges"].is_array()
                                           ? Result<Json>(vocabulary["merges"])
                                           : vocabulary.mergesByScore());
  file.merge_patch(Json::parse(R"({"model": {"byte_fallback": true, "fuse_unk": true},
      "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
      "decoder": {"type": "Sequence", "decoders": [
          {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
          {"type": "ByteFallback"}, {"type": "Fuse"}]}})"));
  file["model"]["unk_token"] = vocabulary.textOf("unknown");
  if (vocabulary.flag("add_space_prefix", true)) {
    const std::string scheme = textOf(vocabulary["metaspace.prepend_scheme"]);
    // Phi-3 marks the start even of a text that starts with a space.
    if (isPhi3)
      file["normalizer"] = {{"type", "Sequence"},
                            {"normalizers", Json::array({{{"type", "Prepend"}, {"prepend", "▁"}},
                                                         file["normalizer"]})}};
    file["pre_tokenizer"] = {{"type", "Metaspace"},
                             {"replacement", "▁"},
                             {"prepend_scheme", scheme.empty() ? "always" : scheme},
                             {"split", false}};
    file["decoder"]["decoders"].push_back(
        {{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  return file;
}

Json tokenizerSettings(const Json &metadata, const Vocabulary &vocabulary) {
  Json settings = {{"tokenizer_class", "TokenizersBackend"},
                   {"bos_token", vocabulary.textOf("bos")},
                   {"eos_token", vocabulary.textOf("eos")},
                   {"unk_token", vocabulary.textOf("unknown")},
                   {"pad_token", vocabulary.textOf("padding")}};
  const Json &standard = lookUp(metadata, "tokenizer.chat_template");
  const Json &toolUse = lookUp(metadata, "tokenizer.chat_template.tool_use");
  if (standard.is_string())
    settings["chat_template"] = standard;
  if (standard.is_string() && toolUse.is_string())
    settings["chat_template"] = Json::array({{{"name", "default"}, {"template", standard}},
                                             {{"name", "tool_use"}, {"template", toolUse}}});
  return settings;
}

Json generationSettings(const Json &metadata, const Vocabulary &vocabulary) {
  constexpr std::pair<const char *, const char *> kSampling[] = {
      {"temp", "temperature"}, {"top_k", "top_k"}, {"top_p", "top_p"}, {"min_p", "min_p"}};
  Json settings = Json::object();
  for (const auto &[theirs, ours] : kSampling)
    if (const Json &value = lookUp(metadata, std::string("general.sampling.") + theirs);
        value.is_number() && value > 0)
      settings[ours] = value;
  if (!settings.empty() && lookUp(metadata, "general.sampling.temp") != 0)
    settings["do_sample"] = true;
  if (const Json &penalty = lookUp(metadata, "general.sampling.penalty_repeat");
      penalty.is_number())
    settings["repetition_penalty"] = penalty;
  if (const Json ends = vocabulary.endTokens(); !ends.empty())
    settings["eos_token_id"] = ends;
  return settings;
}

} // namespace

Result<std::map<std::string, Json>> textFilesOfGguf(const Json &metadata) {
  const Vocabulary vocabulary(metadata);
  std::map<std::string, Json> files;
  files["generation_config.json"] = generationSettings(metadata, vocabulary);
  const std::string kind = textOf(vocabulary["model"]);
  if (kind.empty() || kind == "none" || kind == "no_vocab")
    return files;
  files["tokenizer_config.json"] = tokenizerSettings(metadata, vocabulary);
  Json &file = files["tokenizer.json"];
  if (kind == "gpt2") {
    file = byteLevelFile(vocabulary);
  } else if (kind == "llama" || kind == "gemma4") {
    LLMC_ASSIGN(file,
                sentencePieceFile(vocabulary, lookUp(metadata, "general.architecture") == "phi3"));
  } else {
    file["model"]["type"] = "GGUF's " + kind;
  }
  return files;
}

} // namespace llmc
