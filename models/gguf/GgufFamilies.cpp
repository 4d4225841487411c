// The metadata that only some families have.
#include "models/gguf/Translation.h"

#include <algorithm>
#include <cmath>

namespace llmc::models::gguf {
namespace {

void readExperts(const Translation &t, const char *countName = "num_local_experts") {
  t.out[countName] = t.required("expert_count", kMaxExperts);
  t.out["num_experts_per_tok"] = t.required("expert_used_count", kMaxExperts);
}

/// `flags` has one for each layer.
void setLayerTypes(const Translation &t, const std::vector<int64_t> &flags, const char *ifSet) {
  Json &types = t.out["layer_types"] = Json::array();
  for (int64_t layer = 0; layer < std::min(t.layers, std::ssize(flags)); ++layer)
    types.push_back(flags[layer] ? ifSet : "full_attention");
}

/// The pattern is a flag for each layer, or a period whose last layer does not slide.
void readWindows(const Translation &t, int64_t period) {
  constexpr char kPattern[] = "attention.sliding_window_pattern";
  const int64_t window = t.in.index(kWindow, 0, kMaxPositions);
  const Json stated = t.contents.metadata.value(
      t.contents.metadata["general.architecture"].get<std::string>() + "." + kPattern, Json());
  std::vector<int64_t> slides(t.layers);
  if (stated.is_number())
    period = t.in.size(kPattern, period, kMaxLayers);
  for (int64_t layer = 0; window > 0 && layer < t.layers; ++layer)
    slides[layer] = (layer + 1) % period != 0;
  setLayerTypes(t, stated.is_array() ? t.in.indices(kPattern, 1) : slides, "sliding_attention");
  if (window > 0)
    t.out["sliding_window"] = window;
}

/// Only the layers that do not slide have the scaling.
void splitRope(const Translation &t, double slidingTheta) {
  t.out["rope_parameters"] = {
      {"full_attention", t.out["rope_parameters"]},
      {"sliding_attention",
       {{"rope_type", "default"},
        {"rope_theta", t.in.positive("rope.freq_base_swa", slidingTheta)}}}};
}

void rotatePart(Translation &t) {
  t.out["rope_parameters"]["partial_rotary_factor"] = shareOf(t.rotated, t.headSize);
  t.rotated = t.headSize;
}

void readGpt2(Translation &t) {
  const auto positions = t.contents.shapes.find("position_embd.weight");
  t.out = {{"model_type", "gpt2"},
           {"vocab_size", t.out["vocab_size"]},
           {"n_embd", t.hidden},
           {"n_layer", t.layers},
           {"n_head", t.heads},
           {"n_inner", t.mlpWidth(0)},
           {"n_positions", positions == t.contents.shapes.end() ? t.out["max_position_embeddings"]
                                                                : Json(positions->second.front())},
           {"layer_norm_epsilon", t.out["rms_norm_eps"]},
           {"tie_word_embeddings", t.out["tie_word_embeddings"]}};
}

void readLlama(Translation &t) {
  if (!t.in.isSet("expert_count"))
    return;
  t.out["model_type"] = "mixtral";
  readExperts(t);
}

void readMistral3(Translation &t) {
  t.out["sliding_window"] = nullptr;
  if (!t.in.isSet("attention.temperature_scale"))
    return;
  t.out["model_type"] = "ministral3";
  Json &rope = t.out["rope_parameters"];
  t.copyPositive("attention.temperature_scale", rope, "llama_4_scaling_beta");
  t.copyPositive("rope.scaling.yarn_log_multiplier", rope, "mscale_all_dim");
  rope["mscale"] = 1.0;
}

void readQwenExperts(Translation &t) {
  readExperts(t, "num_experts");
  t.out["moe_intermediate_size"] = t.required("expert_feed_forward_length", kMaxMlpWidth);
}

void readQwen3Moe(Translation &t) {
  readQwenExperts(t);
  t.out["norm_topk_prob"] = t.in.flag("expert_weights_norm", true);
}

void readQwen35(Translation &t) {
  const int64_t valueHeads = t.required("ssm.time_step_rank", kMaxHeads);
  t.out.update({{"linear_conv_kernel_dim", t.required("ssm.conv_kernel", kMaxTaps)},
                {"linear_key_head_dim", t.required("ssm.state_size", kMaxHeadSize)},
                {"linear_num_key_heads", t.required("ssm.group_count", kMaxHeads)},
                {"linear_num_value_heads", valueHeads},
                {"linear_value_head_dim", t.required("ssm.inner_size", kMaxHidden) / valueHeads}});
  std::vector<int64_t> isLinear(t.layers);
  for (int64_t layer = 0; layer < t.layers; ++layer)
    isLinear[layer] = t.has(fmt::format("blk.{}.ssm_a", layer));
  setLayerTypes(t, isLinear, "linear_attention");
  rotatePart(t);
}

void readQwen35Moe(Translation &t) {
  readQwen35(t);
  readQwenExperts(t);
  t.out["shared_expert_intermediate_size"] =
      t.required("expert_shared_feed_forward_length", kMaxMlpWidth);
}

/// The converter takes a layer's input projections apart, and each part may then get its own type.
/// That is Qwen3.5's form of the same maths. Older files have them whole.
void readQwen3Next(Translation &t) {
  readQwen35Moe(t);
  for (int64_t layer = 0; layer < t.layers; ++layer)
    if (t.has(fmt::format("blk.{}.ssm_in.weight", layer)))
      t.out["model_type"] = "qwen3_next";
}

/// No key has the scale of the scores. llama.cpp knows the 27B models, whose is odd, by their
/// depth.
void readGemmaScores(const Translation &t, int64_t layersOf27B) {
  t.out["query_pre_attn_scalar"] = t.layers == layersOf27B ? t.hidden / t.heads : t.headSize;
  t.copyPositive("final_logit_softcapping", t.out, "final_logit_softcapping");
}

void readGemma2(Translation &t) {
  readGemmaScores(t, 46);
  t.copyPositive("attn_logit_softcapping", t.out, "attn_logit_softcapping");
  if (t.in.has(kWindow))
    readWindows(t, 2);
}

void readGemma3(Translation &t) {
  readGemmaScores(t, 62);
  readWindows(t, 6);
  splitRope(t, 1e4);
}

void readGemma4(Translation &t) {
  Config &in = t.in;
  readWindows(t, 6);
  splitRope(t, 1e4);
  const int64_t slidingSize = in.size("attention.key_length_swa", t.headSize, kMaxHeadSize);
  for (const char *key : {"attention.value_length_swa", "rope.dimension_count_swa"})
    if (in.size(key, slidingSize, kMaxHeadSize) != slidingSize)
      in.refuse(key, "it must be the size of those layers' keys");
  const std::vector<int64_t> heads = in.indices(kKeyValueHeads, kMaxHeads);
  const Json types = t.out["layer_types"];
  Json byLayer = Json::object();
  for (size_t layer = 0; layer < std::min(types.size(), heads.size()); ++layer) {
    if (types[layer] != "full_attention") {
      t.out["num_key_value_heads"] = heads[layer];
      continue;
    }
    byLayer[std::to_string(layer)] = {{"head_dim", t.headSize},
                                      {"num_key_value_heads", heads[layer]}};
    t.out.emplace("attention_k_eq_v", t.has(fmt::format("blk.{}.attn_k.weight", layer)) &&
                                          !t.has(fmt::format("blk.{}.attn_v.weight", layer)));
  }
  t.out.update({{"head_dim", slidingSize},
                {"per_layer_config", byLayer},
                {"num_kv_shared_layers", in.index("attention.shared_kv_layers", 0, t.layers)},
                {"use_double_wide_mlp", t.mlpWidth(t.layers - 1) > t.mlpWidth(0)},
                {"vocab_size_per_layer_input", t.out["vocab_size"]},
                {"hidden_size_per_layer_input",
                 in.index("embedding_length_per_layer_input", 0, kMaxHeadSize)}});
  t.copyPositive("final_logit_softcapping", t.out, "final_logit_softcapping");
  if (in.isSet("expert_count"))
    t.out.update(
        {{"enable_moe_block", true},
         {"num_experts", t.required("expert_count", kMaxExperts)},
         {"top_k_experts", t.required("expert_used_count", kMaxExperts)},
         {"moe_intermediate_size", t.required("expert_feed_forward_length", kMaxMlpWidth)}});
}

/// Only these routers have a bias, which tells them apart where no key does.
void readSigmoidRouters(const Translation &t) {
  constexpr int64_t kSoftmax = 1, kSigmoid = 2;
  Config &in = t.in;
  readExperts(t, "n_routed_experts");
  const bool hasBias = t.has(fmt::format("blk.{}.exp_probs_b.bias", t.layers - 1));
  if (in.index("expert_gating_func", hasBias ? kSigmoid : kSoftmax, kMaxExperts) != kSigmoid)
    in.refuse("expert_gating_func", "only routers with a sigmoid are supported, which is 2");
  t.out.update({{"moe_intermediate_size", t.required("expert_feed_forward_length", kMaxMlpWidth)},
                {"n_shared_experts", in.index("expert_shared_count", 0, kMaxExperts)},
                {"first_k_dense_replace", in.index("leading_dense_block_count", 0, kMaxLayers)},
                {"n_group", in.size("expert_group_count", 1, kMaxExperts)},
                {"topk_group", in.size("expert_group_used_count", 1, kMaxExperts)},
                {"routed_scaling_factor", in.positive("expert_weights_scale", 1)},
                {"norm_topk_prob", in.flag("expert_weights_norm", false)}});
}

void readDeepseek(Translation &t) {
  Config &in = t.in;
  readSigmoidRouters(t);
  // Older files of DeepSeek-V3 and R1 have no keys for their groups, and are known by their size.
  if (!in.has("expert_group_count") && t.layers == 61 && t.out["n_routed_experts"] == 256)
    t.out.update({{"n_group", 8}, {"topk_group", 4}});
  // With these keys, the usual ones describe the latent.
  const int64_t keySize = in.size("attention.key_length_mla", t.headSize, kMaxHeadSize);
  t.out.update({{"q_lora_rank", in.isSet("attention.q_lora_rank")
                                    ? Json(t.required("attention.q_lora_rank", kMaxHidden))
                                    : Json()},
                {"kv_lora_rank", t.required("attention.kv_lora_rank", kMaxHidden)},
                {"qk_nope_head_dim", keySize - t.rotated},
                {"qk_rope_head_dim", t.rotated},
                {"head_dim", t.rotated},
                {"v_head_dim", in.size("attention.value_length_mla", t.valueSize, kMaxHeadSize)},
                {"num_key_value_heads", t.heads}});
  t.rotated = t.valueSize = t.headSize;
  // The file has a tenth of the one, and llama.cpp takes the other to be equal.
  if (constexpr char kTenth[] = "rope.scaling.yarn_log_multiplier"; in.isSet(kTenth))
    if (Json &rope = t.out["rope_parameters"]; rope["rope_type"] == "yarn")
      rope["mscale"] = rope["mscale_all_dim"] = float(in.positive(kTenth, std::nullopt)) * 10;
}

void readGlm4Moe(Translation &t) {
  readSigmoidRouters(t);
  t.out.update({{"attention_bias", t.has("blk.0.attn_q.bias") || t.has("blk.0.attn_qkv.bias")},
                {"use_qk_norm", t.has("blk.0.attn_q_norm.weight")}});
  rotatePart(t);
}

void readPhi3(Translation &t) {
  const int64_t window = t.in.index(kWindow, 0, kMaxPositions);
  t.out["sliding_window"] = window > 0 ? Json(window) : Json();
  t.out["original_max_position_embeddings"] = t.in.size(
      "rope.scaling.original_context_length", t.out["max_position_embeddings"], kMaxPositions);
  rotatePart(t);
}

void readGptOss(Translation &t) {
  readExperts(t);
  readWindows(t, 2);
  if (Json &rope = t.out["rope_parameters"]; rope["rope_type"] == "yarn")
    rope.emplace("truncate", false);
}

void readGranite(Translation &t) {
  t.out["attention_multiplier"] = t.in.positive("attention.scale", 1 / std::sqrt(t.headSize));
  t.copyPositive("embedding_scale", t.out, "embedding_multiplier");
  t.copyPositive("residual_scale", t.out, "residual_multiplier");
  t.copyPositive("logit_scale", t.out, "logits_scaling");
  if (!t.in.flag("rope.scaling.finetuned", true))
    t.in.refuse("rope.scaling.finetuned", "Granite without RoPE is not supported");
}

void readSmolLm3(Translation &t) {
  if (t.in.has("attention.rope_pattern"))
    t.out["no_rope_layers"] = t.in.indices("attention.rope_pattern", 1);
}

void readOlmo(Translation &t) {
  readWindows(t, 4);
  splitRope(t, t.out["rope_parameters"]["rope_theta"]);
}

void readLfm2(Translation &t) {
  std::vector<int64_t> convolves = t.in.indices(kKeyValueHeads, kMaxHeads);
  for (int64_t &entry : convolves) {
    if (entry > 0)
      t.out["num_key_value_heads"] = entry;
    entry = entry == 0;
  }
  setLayerTypes(t, convolves, "conv");
  t.out.update({{"norm_eps", t.out["rms_norm_eps"]},
                {"conv_L_cache", t.required("shortconv.l_cache", kMaxTaps)},
                {"block_auto_adjust_ff_dim", false}});
  t.out.erase("rms_norm_eps");
}

constexpr Architecture kArchitectures[] = {
    {"gpt2", "gpt2", readGpt2, false, "attention.layer_norm_epsilon"},
    {"llama", "llama", readLlama},
    {"mistral3", "mistral", readMistral3},
    {"qwen2", "qwen2"},
    {"qwen3", "qwen3"},
    {"qwen3moe", "qwen3_moe", readQwen3Moe},
    {"qwen3next", "qwen3_5_moe_text", readQwen3Next},
    {"qwen35", "qwen3_5_text", readQwen35},
    {"qwen35moe", "qwen3_5_moe_text", readQwen35Moe},
    {"gemma", "gemma"},
    {"gemma2", "gemma2", readGemma2},
    {"gemma3", "gemma3_text", readGemma3},
    {"gemma4", "gemma4_text", readGemma4, true},
    {"deepseek2", "deepseek_v3", readDeepseek},
    {"glm4moe", "glm4_moe", readGlm4Moe},
    {"phi3", "phi3", readPhi3},
    {"gpt-oss", "gpt_oss", readGptOss},
    {"granite", "granite", readGranite},
    {"smollm3", "smollm3", readSmolLm3},
    {"olmo2", "olmo3", readOlmo},
    {"lfm2", "lfm2", readLfm2, true}};

} // namespace

std::span<const Architecture> architectures() { return kArchitectures; }

} // namespace llmc::models::gguf
