#include "models/Presets.h"

#include "runtime/base/Quantities.h"

namespace llmc {
namespace models {
namespace {

struct Preset {
  std::string_view name, family, type;
  int64_t layers, hidden, heads, keyValueHeads, mlpWidth, vocabulary, positions;
  std::string_view settings; ///< Config entries that differ from the family's defaults.
};

constexpr Preset gpt2(std::string_view name, std::string_view type, int64_t layers, int64_t hidden,
                      int64_t heads) {
  return {name, "gpt2", type, layers, hidden, heads, heads, 4 * hidden, 50257, 1024};
}

#define LLAMA3_ROPE(factor)                                                                        \
  R"("rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, "low_freq_factor": 1,
      "high_freq_factor": 4, "original_max_position_embeddings": 8192, "factor": )" #factor "}"

#define GEMMA4_FIVE                                                                                \
  R"("sliding_attention", "sliding_attention", "sliding_attention", "sliding_attention", "full_attention")"

// clang-format off
constexpr Preset kPresets[] = {
    gpt2("gpt2",        "float32", 12,  768, 12),
    // The sizes of ColossalAI's GPT-2 benchmark, whose gpt2_xl has 32 heads, not OpenAI's 25.
    gpt2("gpt2_medium", "float16", 24, 1024, 16),
    gpt2("gpt2_xl",     "float16", 48, 1600, 32),
    gpt2("gpt2_4b",     "float16", 64, 2304, 16),
    gpt2("gpt2_6b",     "float16", 30, 4096, 16),
    gpt2("gpt2_8b",     "float16", 72, 3072, 24),
    gpt2("gpt2_10b",    "float16", 50, 4096, 16),
    gpt2("gpt2_12b",    "float16", 60, 4096, 16),
    gpt2("gpt2_14b",    "float16", 70, 4096, 16),
    gpt2("gpt2_20b",    "float16", 25, 8192, 16),
    gpt2("gpt2_24b",    "float16", 30, 8192, 16),
    //                                     layers hidden heads kv    mlp   vocab positions
    {"smollm2-135m",    "llama",     "bfloat16", 30,  576,  9,  3,  1536,  49152,   8192,
     R"("rms_norm_eps": 1e-5, "rope_theta": 1e5, "tie_word_embeddings": true)"},
    {"llama-2-7b",      "llama",     "float16",  32, 4096, 32, 32, 11008,  32000,   4096,
     R"("rms_norm_eps": 1e-5)"},
    {"llama-2-70b",     "llama",     "float16",  80, 8192, 64,  8, 28672,  32000,   4096,
     R"("rms_norm_eps": 1e-5)"},
    {"llama-3.1-8b",    "llama",     "bfloat16", 32, 4096, 32,  8, 14336, 128256, 131072,
     R"("rms_norm_eps": 1e-5,)" LLAMA3_ROPE(8)},
    {"llama-3.2-1b",    "llama",     "bfloat16", 16, 2048, 32,  8,  8192, 128256, 131072,
     R"("rms_norm_eps": 1e-5, "tie_word_embeddings": true,)" LLAMA3_ROPE(32)},
    {"llama-3.3-70b",   "llama",     "bfloat16", 80, 8192, 64,  8, 28672, 128256, 131072,
     R"("rms_norm_eps": 1e-5,)" LLAMA3_ROPE(8)},
    {"smollm3-3b",      "smollm3",   "bfloat16", 36, 2048, 16,  4, 11008, 128256,  65536,
     R"("rope_theta": 5e6)"},
    {"olmo-3-7b",       "olmo3",     "bfloat16", 32, 4096, 32, 32, 11008, 100278,  65536,
     R"("rms_norm_eps": 1e-6, "rope_scaling": {"rope_type": "yarn", "factor": 8,
        "original_max_position_embeddings": 8192})"},
    {"phi-4",           "phi3",      "bfloat16", 40, 5120, 40, 10, 17920, 100352,  16384,
     R"("rope_theta": 2.5e5)"},
    {"mistral-7b-v0.1", "mistral",   "bfloat16", 32, 4096, 32,  8, 14336,  32000,  32768,
     R"("rms_norm_eps": 1e-5)"},
    {"mixtral-8x7b",    "mixtral",   "bfloat16", 32, 4096, 32,  8, 14336,  32000,  32768},
    {"qwen2.5-0.5b",    "qwen2",     "bfloat16", 24,  896, 14,  2,  4864, 151936,  32768,
     R"("rope_theta": 1e6, "tie_word_embeddings": true)"},
    {"qwen3-0.6b",      "qwen3",     "bfloat16", 28, 1024, 16,  8,  3072, 151936,  40960,
     R"("rope_theta": 1e6, "tie_word_embeddings": true)"},
    {"qwen3-30b-a3b",   "qwen3_moe", "bfloat16", 48, 2048, 32,  4,  6144, 151936,  40960,
     R"("rope_theta": 1e6, "head_dim": 128, "norm_topk_prob": true)"},
    {"qwen3-next-80b-a3b", "qwen3_next", "bfloat16", 48, 2048, 16, 2, 5120, 151936, 262144,
     R"("rope_theta": 1e7)"},
    {"qwen3.5-0.8b", "qwen3_5_text", "bfloat16", 24, 1024,  8,  2,  3584, 248320, 262144,
     R"("rope_theta": 1e7, "linear_num_value_heads": 16, "tie_word_embeddings": true)"},
    {"qwen3.5-4b",   "qwen3_5_text", "bfloat16", 32, 2560, 16,  4,  9216, 248320, 262144,
     R"("rope_theta": 1e7, "tie_word_embeddings": true)"},
    {"qwen3.5-9b",   "qwen3_5_text", "bfloat16", 32, 4096, 16,  4, 12288, 248320, 262144,
     R"("rope_theta": 1e7)"},
    {"qwen3.5-27b",  "qwen3_5_text", "bfloat16", 64, 5120, 24,  4, 17408, 248320, 262144,
     R"("rope_theta": 1e7, "linear_num_value_heads": 48)"},
    {"qwen3.5-35b-a3b", "qwen3_5_moe_text", "bfloat16", 40, 2048, 16, 2, 512, 248320, 262144,
     R"("rope_theta": 1e7)"},
    {"gpt-oss-20b",     "gpt_oss",   "bfloat16", 24, 2880, 64,  8,  2880, 201088, 131072,
     R"("num_local_experts": 32)"},
    {"gpt-oss-120b",    "gpt_oss",   "bfloat16", 36, 2880, 64,  8,  2880, 201088, 131072},
    {"deepseek-v3",   "deepseek_v3", "bfloat16", 61, 7168, 128, 128, 18432, 129280, 163840,
     R"("rope_scaling": {"rope_type": "yarn", "factor": 40, "mscale": 1, "mscale_all_dim": 1,
        "original_max_position_embeddings": 4096})"},
    {"gemma-2b",        "gemma",     "bfloat16", 18, 2048,  8,  1, 16384, 256000,   8192},
    {"gemma-7b",        "gemma",     "bfloat16", 28, 3072, 16, 16, 24576, 256000,   8192},
    {"gemma-2-2b",      "gemma2",    "float32",  26, 2304,  8,  4,  9216, 256000,   8192},
    {"gemma-3-1b",    "gemma3_text", "bfloat16", 26, 1152,  4,  1,  6912, 262144,  32768,
     R"("sliding_window": 512)"},
    {"gemma-3-4b",    "gemma3_text", "bfloat16", 34, 2560,  8,  4, 10240, 262208, 131072,
     R"("sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8})"},
    {"gemma-3-12b",   "gemma3_text", "bfloat16", 48, 3840, 16,  8, 15360, 262208, 131072,
     R"("sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8})"},
    {"gemma-3-27b",   "gemma3_text", "bfloat16", 62, 5376, 32, 16, 21504, 262208, 131072,
     R"("sliding_window": 1024, "head_dim": 128, "query_pre_attn_scalar": 168,
        "rope_scaling": {"rope_type": "linear", "factor": 8})"},
    {"gemma-4-e2b",   "gemma4_text", "bfloat16", 35, 1536,  8,  1,  6144, 262144, 131072,
     R"("num_kv_shared_layers": 20, "use_double_wide_mlp": true, "final_logit_softcapping": 30,
        "layer_types": [)" GEMMA4_FIVE "," GEMMA4_FIVE "," GEMMA4_FIVE "," GEMMA4_FIVE "," GEMMA4_FIVE ","
     GEMMA4_FIVE "," GEMMA4_FIVE "]"},
    {"gemma-4-31b",   "gemma4_text", "bfloat16", 60, 5376, 32, 16, 21504, 262144, 262144,
     R"("sliding_window": 1024, "attention_k_eq_v": true, "num_global_key_value_heads": 4,
        "hidden_size_per_layer_input": 0, "final_logit_softcapping": 30)"},
    {"gemma-4-26b-a4b", "gemma4_text", "bfloat16", 30, 2816, 16, 8, 2112, 262144, 262144,
     R"("sliding_window": 1024, "attention_k_eq_v": true, "num_global_key_value_heads": 2,
        "hidden_size_per_layer_input": 0, "final_logit_softcapping": 30, "enable_moe_block": true,
        "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704)"},
    {"granite-4.0-350m", "granite",  "bfloat16", 28, 1024, 16,  4,  2048, 100352,  32768,
     R"("rope_theta": 1e7, "rms_norm_eps": 1e-5, "tie_word_embeddings": true, "logits_scaling": 4,
        "attention_multiplier": 0.015625, "embedding_multiplier": 12, "residual_multiplier": 0.263)"},
    {"lfm2-1.2b",       "lfm2",      "bfloat16", 16, 2048, 32,  8, 12288,  65536, 128000,
     R"("full_attn_idxs": [2, 5, 8, 10, 12, 14])"},
    {"ministral-3-8b", "ministral3", "bfloat16", 34, 4096, 32,  8, 14336, 131072, 262144},
    {"glm-4.5-air",     "glm4_moe",  "bfloat16", 46, 4096, 96,  8, 10944, 151552, 131072,
     R"("head_dim": 128, "attention_bias": true, "rope_theta": 1e6)"},
};
// clang-format on

/// A preset goes through the config reader, so that it means what a file would.
ParsedConfig expand(const Preset &preset) {
  const std::string config = fmt::format(
      R"({{"model_type": "{}", "dtype": "{}", "num_hidden_layers": {}, "hidden_size": {},
          "num_attention_heads": {}, "num_key_value_heads": {}, "intermediate_size": {},
          "vocab_size": {}, "max_position_embeddings": {}{}{}}})",
      preset.family, preset.type, preset.layers, preset.hidden, preset.heads, preset.keyValueHeads,
      preset.mlpWidth, preset.vocabulary, preset.positions, preset.settings.empty() ? "" : ",",
      preset.settings);
  Result<ParsedConfig> parsed = parseConfig(config);
  assert(parsed.ok());
  return *std::move(parsed);
}

} // namespace

std::vector<std::string_view> presetNames() {
  std::vector<std::string_view> names;
  for (const Preset &preset : kPresets)
    names.push_back(preset.name);
  return names;
}

std::optional<ParsedConfig> findPreset(std::string_view name) {
  for (const Preset &preset : kPresets)
    if (preset.name == name)
      return expand(preset);
  return std::nullopt;
}

} // namespace models

std::string describePresets() {
  constexpr std::string_view kRow = "{:<18} {:<16} {:>15} {:>7} {:>7} {:>6} {:>9} {:>10}  {}\n";
  std::string table = fmt::format(kRow, "preset", "family", "parameters", "layers", "hidden",
                                  "heads", "kv heads", "positions", "dtype");
  for (const models::Preset &preset : models::kPresets) {
    const models::Decoder decoder = models::expand(preset).decoder;
    table +=
        fmt::format(kRow, preset.name, preset.family, withCommas(countParameters(graphOf(decoder))),
                    preset.layers, preset.hidden, preset.heads, preset.keyValueHeads,
                    preset.positions, nameOf(decoder.dataType));
  }
  return table;
}

} // namespace llmc
