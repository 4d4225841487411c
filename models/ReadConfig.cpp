#include "models/ReadConfig.h"

#include "models/Quantization.h"
#include "models/families/Families.h"
#include "runtime/base/Files.h"
#include "runtime/base/FormatJson.h"

#include <algorithm>

namespace llmc::models {
namespace {

struct Family {
  std::string_view modelType;
  Decoder (*read)(Config &);
  std::string_view defaults = "{}"; ///< For the absent keys whose defaults are no single value.
};

// clang-format off
constexpr Family kFamilies[] = {
    {"gpt2", readGpt2},
    {"llama", readLlama},
    {"mistral", readMistral},
    {"mixtral", readMixtral},
    {"qwen2", readQwen2},
    {"qwen3", readQwen3},
    {"qwen3_moe", readQwen3Moe},
    {"qwen3_next", readQwen3Next},
    {"qwen3_5_text", readQwen35},
    {"qwen3_5_moe_text", readQwen35Moe},
    {"deepseek_v3", readDeepseekV3},
    {"gemma", readGemma},
    {"gemma2", readGemma2},
    {"gemma3_text", readGemma3},
    {"gemma4_text", readGemma4, R"({"rope_parameters": {"full_attention":
        {"rope_type": "proportional", "partial_rotary_factor": 0.25}}})"},
    {"gemma4_unified_text", readGemma4, R"({"rope_parameters": {"full_attention":
        {"rope_type": "proportional", "partial_rotary_factor": 0.25}}, "sliding_window": 1024,
        "max_position_embeddings": 262144, "hidden_size_per_layer_input": 0})"},
    {"glm4_moe", readGlm4Moe},
    {"gpt_oss", readGptOss, R"({"rope_parameters": {"rope_type": "yarn", "factor": 32,
        "truncate": false, "original_max_position_embeddings": 4096}})"},
    {"granite", readGranite},
    {"granitemoehybrid", readGraniteHybrid},
    {"lfm2", readLfm2},
    {"ministral3", readMinistral3, R"({"rope_parameters": {"type": "yarn", "rope_theta": 1e6,
        "factor": 16, "original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1,
        "llama_4_scaling_beta": 0.1}})"},
    {"olmo3", readOlmo3},
    {"phi3", readPhi3, R"({"original_max_position_embeddings": 4096})"},
    {"smollm3", readSmolLm3},
};
// clang-format on

/// A multimodal type.
struct Wrapper {
  std::string_view modelType;
  std::string_view textType; ///< What its text_config has by default.
  /// Where transformers' class for it differs from that for the text model.
  void (*adjust)(Decoder &) = [](Decoder &) {};
};

void adaptAsTextModel(Decoder &decoder) { decoder.adaptsAsTextModel = true; }

constexpr Wrapper kWrappers[] = {
    {"gemma3", "gemma3_text", [](Decoder &decoder) { decoder.logitSoftCap.reset(); }},
    {"gemma4", "gemma4_text"},
    {"gemma4_unified", "gemma4_unified_text"},
    {"mistral3", "mistral"},
    {"qwen3_5", "qwen3_5_text", adaptAsTextModel},
    {"qwen3_5_moe", "qwen3_5_moe_text", adaptAsTextModel}};

/// Keys that ask, when set, for maths that no family here has.
constexpr std::pair<std::string_view, std::string_view> kUnsupported[] = {
    {"quantization", "checkpoints that MLX has quantised cannot be read"},
    {"compression_config", "llmc reads compressed-tensors only with a quantization_config"},
    {"is_encoder_decoder", "only decoders are supported"},
    {"add_cross_attention", "cross-attention is not supported"},
    {"attention_chunk_size", "chunked attention is not supported"},
    {"dual_chunk_attention_config", "dual chunk attention is not supported"},
    {"pruned_heads", "pruned heads are not supported"},
    {"rope_interleaved", "this family's checkpoints must use half-split RoPE"},
    {"use_mrope", "multimodal RoPE is not supported"},
    {"transformers_weights", "the weights must be model.safetensors, or shards with their index"},
};

/// The same, unless the family has read them.
constexpr std::pair<std::string_view, std::string_view> kRarelySupported[] = {
    {"use_bidirectional_attention", "only causal attention is supported"},
    {"per_layer_config", "settings by layer are not supported"},
};

/// A key that holds one of these is about bookkeeping, training, generation or another head.
// clang-format off
constexpr std::string_view kNoBearing[] = {
    "_name_or_path", "_version", "_token_id", "_implementation", "use_cache", "return_dict",
    "tokenizer", "task_specific", "transformers.js", "unsloth", "is_llama_config", "is_decoder",
    "output_attentions", "output_hidden_states", "output_router_logits", "output_past",
    "dropout", "pdrop", "initializer", "router_aux", "router_jitter", "pretraining_tp",
    "checkpointing", "chunk_size_feed", "tie_encoder", "summary_", "label",
    "max_length", "num_beam", "num_return", "_penalty", "do_sample", "temperature", "top_k",
    "top_p", "typical_p", "cache_implementation",
};
// clang-format on

const Family *findFamily(Config &config) {
  const std::optional<std::string> type = config.optionalText("model_type");
  std::string known;
  for (const Family &family : kFamilies) {
    if (type == family.modelType)
      return &family;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.modelType);
  }
  for (const Wrapper &wrapper : kWrappers)
    known += fmt::format(", {}", wrapper.modelType);
  if (config.isSet("peft_type"))
    config.refuse("peft_type", "this is an adapter, not a model: merge it into its base model");
  config.refuse("model_type", "the families are " + known);
  return nullptr;
}

void refuseUnsupported(Config &config) {
  for (const auto &[key, reason] : kUnsupported)
    if (config.isSet(key))
      config.refuse(key, reason);
  config.ignore("quantization_config");
  if (!config.flag("is_causal", true))
    config.refuse("is_causal", "only causal attention is supported");
  if (const auto classes = config.optionalTexts("architectures"))
    for (const std::string &name : *classes)
      if (name.find("For") != std::string::npos && !name.ends_with("ForCausalLM") &&
          !name.ends_with("ForConditionalGeneration"))
        config.refuse("architectures", "only causal language models are supported");
}

DataType readDataType(Config &config) {
  config.ignore("torch_dtype");
  const std::string_view key = config.isSet("dtype") ? "dtype" : "torch_dtype";
  const std::string name = config.optionalText(key).value_or("float32");
  if (name == "bfloat16")
    return DataType::BF16;
  if (name == "float16")
    return DataType::F16;
  if (name != "float32")
    config.refuse(key, "the types are float32, bfloat16 and float16");
  return DataType::F32;
}

/// In a family that has no window, transformers ignores the key when it scores, and yet crops its
/// cache to it when it generates. The two agree up to that length.
void limitToStrayWindow(Config &config, Decoder &decoder) {
  constexpr std::string_view kKey = "sliding_window";
  if (!decoder.positionEmbedding.empty() || std::ranges::count(config.unreadKeys(), kKey) == 0)
    return;
  const int64_t window = config.size(kKey, 1, kMaxPositions);
  if (window >= decoder.maxPositions)
    return;
  decoder.maxPositions = window;
  config.warn(kKey, fmt::format("{} has no window, so longer sequences are refused; remove the key "
                                "to attend to them in full",
                                decoder.family));
}

void warnOfUnreadKeys(Config &config, std::string_view family) {
  for (const std::string &key : config.unreadKeys()) {
    if (key == "auto_map")
      config.warn(key, fmt::format("the model's own code is not run: it is read as {}", family));
    else if (!isBookkeeping(key))
      config.warn(key, fmt::format("ignored, as {} has no such setting", family));
  }
}

/// `path` comes before key names in messages.
Result<ParsedConfig> readTextModel(Json json, const std::string &path) {
  Findings findings;
  Config config(json, findings, path);
  const Family *family = findFamily(config);
  refuseUnsupported(config);
  LLMC_TRY(findings.status);
  const Json defaults = Json::parse(family->defaults);
  for (const auto &[key, value] : defaults.items())
    if (json[key].is_null())
      json[key] = value;

  Decoder decoder = family->read(config);
  decoder.family = family->modelType;
  decoder.dataType = readDataType(config);
  limitToStrayWindow(config, decoder);
  for (const auto &[key, reason] : kRarelySupported)
    if (std::ranges::count(config.unreadKeys(), key) > 0)
      config.refuse(key, reason);
  LLMC_TRY(findings.status);
  warnOfUnreadKeys(config, decoder.family);
  return ParsedConfig{std::move(decoder), std::move(findings.warnings),
                      config.isSet("dtype") || config.isSet("torch_dtype")};
}

/// Its other keys are of its other modalities.
Result<ParsedConfig> readWrapper(const Json &json, const Wrapper &wrapper) {
  Findings findings;
  Config config(json, findings);
  refuseUnsupported(config);
  if (!config.optionalObject("text_config"))
    config.refuse("text_config", "it must describe the text model");
  const DataType type = readDataType(config);
  const bool ties = config.flag("tie_word_embeddings", true);
  LLMC_TRY(findings.status);

  Json text = json["text_config"];
  text.emplace("model_type", wrapper.textType);
  LLMC_ASSIGN(ParsedConfig parsed, readTextModel(std::move(text), "text_config."));
  if (config.isSet("dtype") || config.isSet("torch_dtype")) {
    parsed.decoder.dataType = type;
    parsed.statesDataType = true;
  }
  if (config.isGiven("tie_word_embeddings"))
    parsed.decoder.tiedHead = ties;
  parsed.decoder.isWrapped = true;
  wrapper.adjust(parsed.decoder);
  return parsed;
}

} // namespace

bool isBookkeeping(std::string_view key) {
  return std::ranges::any_of(
      kNoBearing, [&](std::string_view part) { return key.find(part) != std::string_view::npos; });
}

Result<ParsedConfig> parseConfig(std::string_view text) {
  LLMC_ASSIGN(const Json json, parseJson(text));
  if (!json.is_object())
    return fail("expected a JSON object, found {}", json.type_name());
  const Json type = json.value("model_type", Json());
  const auto *wrapper =
      std::ranges::find_if(kWrappers, [&](const Wrapper &each) { return type == each.modelType; });
  LLMC_ASSIGN(ParsedConfig parsed, wrapper == std::end(kWrappers) ? readTextModel(json, "")
                                                                  : readWrapper(json, *wrapper));
  LLMC_TRY(readQuantization(json).status());
  parsed.json = formatJson(json);
  return parsed;
}

Result<ParsedConfig> readConfig(const std::filesystem::path &path) {
  LLMC_ASSIGN(const std::string text, readFile(path, kMaxConfigBytes));
  LLMC_ASSIGN(ParsedConfig parsed, parseConfig(text).within(path.string()));
  for (std::string &warning : parsed.warnings)
    warning = fmt::format("{}: {}", path.string(), warning);
  return parsed;
}

} // namespace llmc::models
