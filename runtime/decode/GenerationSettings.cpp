#include "runtime/decode/GenerationSettings.h"

#include "kernels/abi/Step.h"
#include "runtime/base/Json.h"
#include "runtime/text/Unicode.h"

#include <charconv>
#include <cmath>

namespace llmc {
namespace {

Status expected(std::string_view kind, const Json &value) {
  return fail("expected {}, found {}", kind, jsonExcerpt(value));
}

Status read(const Json &value, int64_t &result) {
  // Tables saved from a spreadsheet or a data frame spell 8 as 8.0.
  constexpr double kLargestExact = 0x1p53;
  const double number = value.is_number() ? value.get<double>() : 0.5;
  if (number != std::floor(number))
    return expected("an integer", value);
  if (std::abs(number) > kLargestExact)
    return expected("an integer of at most 2^53", value);
  result = static_cast<int64_t>(number);
  return {};
}

Status read(const Json &value, std::optional<int64_t> &result) {
  return read(value, result.emplace());
}

Status read(const Json &value, uint64_t &result) {
  if (value.is_number_unsigned()) {
    result = value.get<uint64_t>();
    return {};
  }
  int64_t number = -1;
  if (!read(value, number).ok() || number < 0)
    return expected("an integer from 0 to 2^64 - 1", value);
  result = number;
  return {};
}

Status read(const Json &value, int32_t &token) {
  int64_t number = -1;
  if (!read(value, number).ok() || number < 0 || number > INT32_MAX)
    return expected("a token id", value);
  token = static_cast<int32_t>(number);
  return {};
}

Status read(const Json &value, float &result) {
  if (!value.is_number())
    return expected("a number", value);
  result = value.get<float>();
  return {};
}

Status read(const Json &value, bool &result) {
  if (!value.is_boolean())
    return expected("true or false", value);
  result = value.get<bool>();
  return {};
}

Status read(const Json &value, std::string &result) {
  if (!value.is_string())
    return expected("a string", value);
  result = value.get<std::string>();
  return {};
}

Status read(const Json &value, EarlyStopping &result) {
  if (value == "never")
    result = EarlyStopping::Never;
  else if (value.is_boolean())
    result = value.get<bool>() ? EarlyStopping::Always : EarlyStopping::Heuristic;
  else
    return expected(R"(true, false or "never")", value);
  return {};
}

Status read(const Json &value, std::optional<bool> &result) {
  return read(value, result.emplace());
}

Status read(const Json &value, std::map<int32_t, float> &biases) {
  if (!value.is_object())
    return expected(R"(an object such as {"50256": -100})", value);
  biases.clear();
  for (const auto &[key, bias] : value.items()) {
    int32_t token = -1;
    if (std::from_chars(key.data(), key.data() + key.size(), token).ptr !=
            key.data() + key.size() ||
        token < 0)
      return expected("a token id as each key", key);
    LLMC_TRY(read(bias, biases[token]));
  }
  return {};
}

Status read(const Json &value, ToolChoice &choice) {
  using enum ToolChoice::Kind;
  const Json::json_pointer name("/function/name");
  if (value == "auto" || value == "none" || value == "required")
    choice = {value == "auto" ? Auto : value == "none" ? None : Required};
  else if (value.is_object() && value.contains(name) && value[name].is_string() &&
           !value[name].get_ref<const std::string &>().empty())
    choice = {Required, value[name]};
  else
    return expected(R"("auto", "none", "required" or {"function": {"name": ...}})", value);
  return {};
}

/// A schema's properties keep their order, in which the model writes them.
Status readFormat(const OrderedJson &value, OutputFormat &format) {
  using enum OutputFormat::Kind;
  const auto at = [&](const char *path) {
    const OrderedJson::json_pointer pointer(path);
    return value.is_object() && value.contains(pointer) ? value[pointer] : OrderedJson();
  };
  const OrderedJson type = at("/type"), regex = at("/regex");
  const OrderedJson schema = at("/schema").is_null() ? at("/json_schema/schema") : at("/schema");
  if (type == "text")
    format = {};
  else if ((type == "json_schema" || type == "json_object") && schema.is_object())
    format = {JsonSchema, schema.dump()};
  else if (type == "json_object" && schema.is_null())
    format = {JsonSchema, R"({"type": "object", "additionalProperties": true})"};
  else if (type == "regex" && regex.is_string())
    format = {Regex, regex};
  else
    return fail(R"(expected a "type" of "text", "json_object", "json_schema" with "json_schema": )"
                R"({{"schema": ...}}, or "regex" with "regex"; found {})",
                orderedJsonExcerpt(value));
  return {};
}

/// A lone value is a list of one.
template <typename T>
Status read(const Json &value, std::vector<T> &result) {
  result.clear();
  if (!value.is_array())
    return read(value, result.emplace_back());
  for (const Json &element : value)
    LLMC_TRY(read(element, result.emplace_back()));
  return {};
}

template <auto Member>
Status readMember(const Json &value, GenerationSettings &settings) {
  return read(value, settings.*Member);
}

Status readOwnSeed(const Json &value, GenerationSettings &settings) {
  settings.sample = 0;
  return read(value, settings.seed);
}

struct Field {
  std::string_view requestKey, configKey; ///< Empty where it cannot be given.
  Status (*read)(const Json &, GenerationSettings &);
};

constexpr Field kFields[] = {
    {"max_new_tokens", "max_new_tokens", readMember<&GenerationSettings::maxNewTokens>},
    {"", "max_length", readMember<&GenerationSettings::maxLength>},
    {"temperature", "temperature", readMember<&GenerationSettings::temperature>},
    {"top_k", "top_k", readMember<&GenerationSettings::topK>},
    {"top_p", "top_p", readMember<&GenerationSettings::topP>},
    {"min_p", "min_p", readMember<&GenerationSettings::minP>},
    {"repetition_penalty", "repetition_penalty",
     readMember<&GenerationSettings::repetitionPenalty>},
    {"frequency_penalty", "", readMember<&GenerationSettings::frequencyPenalty>},
    {"presence_penalty", "", readMember<&GenerationSettings::presencePenalty>},
    {"logit_bias", "", readMember<&GenerationSettings::logitBias>},
    {"num_beams", "num_beams", readMember<&GenerationSettings::numBeams>},
    {"length_penalty", "length_penalty", readMember<&GenerationSettings::lengthPenalty>},
    {"early_stopping", "early_stopping", readMember<&GenerationSettings::earlyStopping>},
    {"seed", "", readOwnSeed},
    {"logprobs", "", readMember<&GenerationSettings::logprobs>},
    {"top_logprobs", "", readMember<&GenerationSettings::topLogprobs>},
    {"prompt_logprobs", "", readMember<&GenerationSettings::promptLogprobs>},
    {"adapter", "", readMember<&GenerationSettings::adapter>},
    {"tool_choice", "", readMember<&GenerationSettings::toolChoice>},
    {"parallel_tool_calls", "", readMember<&GenerationSettings::parallelToolCalls>},
    {"cache_salt", "", readMember<&GenerationSettings::cacheSalt>},
    {"reuse_prefix", "", readMember<&GenerationSettings::reusePrefix>},
    {"eos_token_id", "eos_token_id", readMember<&GenerationSettings::eosTokens>},
    {"ignore_eos", "", readMember<&GenerationSettings::ignoreEos>},
    {"stop", "stop_strings", readMember<&GenerationSettings::stop>},
    {"min_new_tokens", "min_new_tokens", readMember<&GenerationSettings::minNewTokens>},
    {"", "min_length", readMember<&GenerationSettings::minLength>},
    {"suppress_tokens", "suppress_tokens", readMember<&GenerationSettings::suppressedTokens>},
    {"begin_suppress_tokens", "begin_suppress_tokens",
     readMember<&GenerationSettings::suppressedFirstTokens>},
    {"bad_words_ids", "bad_words_ids", readMember<&GenerationSettings::badWords>},
    {"no_repeat_ngram_size", "no_repeat_ngram_size",
     readMember<&GenerationSettings::noRepeatNgramSize>},
};

/// An option that changes transformers' output and that llmc lacks.
struct LackedOption {
  const char *key;
  std::string_view off; ///< In JSON.
  UnappliedOption::Scope scope = UnappliedOption::Scope::Always;

  bool isOff(const Json &value) const {
    return value == Json::parse(off) || value == false || (value.is_structured() && value.empty());
  }
};

using enum UnappliedOption::Scope;
constexpr LackedOption kLackedOptions[] = {{"typical_p", "1", Sampling},
                                           {"top_h", "false", Sampling},
                                           {"epsilon_cutoff", "0", Sampling},
                                           {"eta_cutoff", "0", Sampling},
                                           {"penalty_alpha", "0", Greedy},
                                           {"num_beam_groups", "1", Beams},
                                           {"renormalize_logits", "false", Beams},
                                           {"guidance_scale", "1"},
                                           {"num_return_sequences", "1"},
                                           {"force_words_ids", "[]"},
                                           {"constraints", "[]"},
                                           {"sequence_bias", "[]"},
                                           {"forced_bos_token_id", "false"},
                                           {"forced_eos_token_id", "false"},
                                           {"exponential_decay_length_penalty", "false"},
                                           {"encoder_repetition_penalty", "1"},
                                           {"encoder_no_repeat_ngram_size", "0"},
                                           {"watermarking_config", "false"},
                                           {"token_healing", "false"},
                                           {"dola_layers", "false"},
                                           {"max_time", "false"}};

/// Null if the key is absent or its value is null.
const Json *lookUp(const Json &object, std::string_view key) {
  const auto found = object.find(std::string(key));
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

Status applyConfig(const Json &config, std::string_view file, GenerationSettings &settings) {
  settings.temperature = 1;
  for (const Field &field : kFields)
    if (const Json *value = field.configKey.empty() ? nullptr : lookUp(config, field.configKey))
      LLMC_TRY(field.read(*value, settings).within(field.configKey));
  bool samples = false;
  if (const Json *value = lookUp(config, "do_sample"))
    LLMC_TRY(read(*value, samples).within("do_sample"));
  if (!samples)
    settings.temperature = 0;
  // Some checkpoints say -1 for no top-k, as vLLM does.
  if (settings.topK == -1)
    settings.topK = 0;
  for (const LackedOption &option : kLackedOptions)
    if (const Json *value = lookUp(config, option.key); value && !option.isOff(*value))
      settings.unapplied.push_back(
          {option.key, option.scope,
           fmt::format("{}: {} is {}", file, option.key, jsonExcerpt(*value))});
  return settings.check();
}

std::string settingKeys() {
  std::string keys = "response_format";
  for (const Field &field : kFields)
    if (!field.requestKey.empty())
      keys.append(", ").append(field.requestKey);
  return keys;
}

Status requireAtLeast(std::string_view key, int64_t value, int64_t least) {
  return value >= least ? Status() : fail("{} is {}; it must be at least {}", key, value, least);
}

Status requireBetween(std::string_view key, float value, float low, float high) {
  if (value >= low && value <= high)
    return {};
  return fail("{} is {}; it must be from {} to {}", key, value, low, high);
}

} // namespace

int64_t GenerationSettings::newTokenLimit(int64_t promptLength) const {
  return maxNewTokens.value_or(maxLength > promptLength ? maxLength - promptLength
                                                        : kDefaultNewTokens);
}

Status GenerationSettings::set(std::string_view key, const OrderedJson &given) {
  if (key == "response_format")
    return given.is_null() ? Status() : readFormat(given, format).within(key);
  const Json value = given;
  for (const Field &field : kFields)
    if (!key.empty() && key == field.requestKey)
      return value.is_null() ? Status() : field.read(value, *this).within(key);
  for (const LackedOption &option : kLackedOptions)
    if (key == option.key) {
      if (!value.is_null() && !option.isOff(value))
        return fail("{} is {}, and llmc lacks that option", key, jsonExcerpt(value));
      if (!value.is_null())
        std::erase_if(unapplied, [&](const UnappliedOption &set) { return set.key == key; });
      return {};
    }
  return fail("unknown key {}; a request has prompt, tokens or messages, and may have {}",
              jsonExcerpt(key), settingKeys());
}

Status GenerationSettings::check() const {
  LLMC_TRY(requireAtLeast("max_new_tokens", maxNewTokens.value_or(1), promptLogprobs ? 0 : 1));
  LLMC_TRY(requireBetween("temperature", temperature, 0, 1e6));
  LLMC_TRY(requireAtLeast("top_k", topK, 0));
  LLMC_TRY(requireBetween("top_p", topP, 0, 1));
  LLMC_TRY(requireBetween("min_p", minP, 0, 1));
  LLMC_TRY(requireBetween("repetition_penalty", repetitionPenalty, 1e-6, 1e6));
  LLMC_TRY(requireBetween("frequency_penalty", frequencyPenalty, -2, 2));
  LLMC_TRY(requireBetween("presence_penalty", presencePenalty, -2, 2));
  LLMC_TRY(requireBetween("top_logprobs", topLogprobs, 0, kMaxTopLogprobs));
  if (constexpr size_t kMaxSaltBytes = 256; cacheSalt.size() > kMaxSaltBytes)
    return fail("cache_salt is over the limit of {} bytes", kMaxSaltBytes);
  if (std::ssize(logitBias) > kMaxLogitBiases)
    return fail("logit_bias has {} tokens, over the limit of {}", logitBias.size(),
                kMaxLogitBiases);
  for (const auto [token, bias] : logitBias)
    LLMC_TRY(requireBetween("a value of logit_bias", bias, -100, 100));
  LLMC_TRY(requireAtLeast("num_beams", numBeams, 1));
  LLMC_TRY(requireBetween("length_penalty", lengthPenalty, -32, 32));
  LLMC_TRY(requireAtLeast("min_new_tokens", minNewTokens.value_or(0), 0));
  LLMC_TRY(requireAtLeast("no_repeat_ngram_size", noRepeatNgramSize, 0));
  if (std::ranges::any_of(badWords, [](const auto &word) { return word.empty(); }))
    return fail("bad_words_ids has an empty list; each must have at least 1 token");
  for (const std::string &text : stop) {
    if (text.empty())
      return fail("a stop string is empty; it must have at least 1 character");
    // Part of a character would cut the answer inside one.
    LLMC_TRY(checkUtf8(text).within("a stop string"));
  }
  return {};
}

Status GenerationSettings::checkAllApply() const {
  const bool byScope[] = {true, !samples() && numBeams == 1, samples(), numBeams > 1};
  for (const UnappliedOption &option : unapplied)
    if (byScope[static_cast<int>(option.scope)])
      return fail(R"({}, and llmc lacks that option; to do without it, remove it there or give )"
                  R"(the request "{}": false)",
                  option.origin, option.key);
  return {};
}

Result<GenerationSettings> readGenerationDefaults(const std::filesystem::path &folder) {
  GenerationSettings settings;
  if (folder.empty())
    return settings;

  std::filesystem::path path = folder / "generation_config.json";
  if (std::error_code ignored; !exists(symlink_status(path, ignored)))
    path = folder / "config.json";
  LLMC_ASSIGN(const Json config, readOptionalJsonObject(path));
  LLMC_TRY(applyConfig(config, path.string(), settings).within(path.string()));

  if (settings.eosTokens.empty()) {
    const std::filesystem::path modelPath = folder / "config.json";
    LLMC_ASSIGN(const Json model, readOptionalJsonObject(modelPath));
    const Json *eos = lookUp(model, "eos_token_id"), *text = lookUp(model, "text_config");
    if (!eos && text && text->is_object())
      eos = lookUp(*text, "eos_token_id");
    if (eos)
      LLMC_TRY(read(*eos, settings.eosTokens).within("eos_token_id").within(modelPath.string()));
  }
  return settings;
}

} // namespace llmc
