#include "models/gguf/GgufTensors.h"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <span>

namespace llmc::models {
namespace {

using Shape = std::vector<int64_t>;

/// Without ".weight" or ".bias". The first row that fits holds.
struct Naming {
  std::string_view theirs, ours;
  std::string_view families = {}; ///< With a space on either side of each, or empty for all.
};

constexpr std::string_view kDeltaNets = " qwen3_next qwen3_5_text qwen3_5_moe_text ";
constexpr std::string_view kDeepseekExperts = " deepseek_v3 glm4_moe ";
constexpr std::string_view kGemma4 = " gemma4_text ";
constexpr std::string_view kPairedRope = " llama mistral mixtral ministral3 granite smollm3 ";
constexpr std::string_view kNormsPlusOne =
    " gemma gemma2 gemma3_text qwen3_next qwen3_5_text qwen3_5_moe_text ";

constexpr Naming kModelNames[] = {
    {"token_embd", "transformer.wte", " gpt2 "},
    {"position_embd", "transformer.wpe", " gpt2 "},
    {"output_norm", "transformer.ln_f", " gpt2 "},
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.embedding_norm", " lfm2 "},
    {"token_embd_norm", "model.embedding_norm", " lfm2 "},
    {"per_layer_token_embd", "model.embed_tokens_per_layer", kGemma4},
    {"per_layer_model_proj", "model.per_layer_model_projection", kGemma4},
    {"per_layer_proj_norm", "model.per_layer_projection_norm", kGemma4},
    {"output_norm", "model.norm"},
    {"output", "lm_head"}};

/// A star stands for an expert's number.
constexpr Naming kLayerNames[] = {
    {"attn_norm", "ln_1", " gpt2 "},
    {"attn_qkv", "attn.c_attn", " gpt2 "},
    {"attn_output", "attn.c_proj", " gpt2 "},
    {"ffn_norm", "ln_2", " gpt2 "},
    {"ffn_up", "mlp.c_fc", " gpt2 "},
    {"ffn_down", "mlp.c_proj", " gpt2 "},

    {"attn_qkv", "self_attn.qkv_proj", " phi3 "},
    {"ffn_up", "mlp.gate_up_proj", " phi3 "},

    {"ffn_norm", "pre_feedforward_layernorm", " gemma2 gemma3_text gemma4_text "},
    {"post_ffw_norm", "post_feedforward_layernorm", " gemma2 gemma3_text gemma4_text olmo3 "},

    {"inp_gate", "per_layer_input_gate", kGemma4},
    {"proj", "per_layer_projection", kGemma4},
    {"post_norm", "post_per_layer_input_norm", kGemma4},
    {"layer_output_scale", "layer_scalar", kGemma4},
    {"post_ffw_norm_1", "post_feedforward_layernorm_1", kGemma4},
    {"post_ffw_norm_2", "post_feedforward_layernorm_2", kGemma4},
    {"pre_ffw_norm_2", "pre_feedforward_layernorm_2", kGemma4},
    {"ffn_gate_inp", "router.proj", kGemma4},
    {"ffn_gate_inp.scale", "router.scale", kGemma4},
    {"ffn_down_exps.scale", "router.per_expert_scale", kGemma4},
    {"ffn_gate_up_exps", "experts.gate_up_proj", kGemma4},
    {"ffn_down_exps", "experts.down_proj", kGemma4},

    {"attn_q_a", "self_attn.q_a_proj", " deepseek_v3 "},
    {"attn_q_a_norm", "self_attn.q_a_layernorm", " deepseek_v3 "},
    {"attn_q_b", "self_attn.q_b_proj", " deepseek_v3 "},
    {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa", " deepseek_v3 "},
    {"attn_kv_a_norm", "self_attn.kv_a_layernorm", " deepseek_v3 "},
    {"attn_kv_b", "self_attn.kv_b_proj", " deepseek_v3 "},
    {"exp_probs_b", "mlp.gate.e_score_correction_bias", kDeepseekExperts},
    {"ffn_gate_shexp", "mlp.shared_experts.gate_proj", kDeepseekExperts},
    {"ffn_down_shexp", "mlp.shared_experts.down_proj", kDeepseekExperts},
    {"ffn_up_shexp", "mlp.shared_experts.up_proj", kDeepseekExperts},

    {"ffn_gate_inp", "block_sparse_moe.gate", " mixtral "},
    {"ffn_gate_exps", "block_sparse_moe.experts.*.w1", " mixtral "},
    {"ffn_down_exps", "block_sparse_moe.experts.*.w2", " mixtral "},
    {"ffn_up_exps", "block_sparse_moe.experts.*.w3", " mixtral "},

    {"attn_sinks", "self_attn.sinks", " gpt_oss "},
    {"ffn_gate_inp", "mlp.router", " gpt_oss "},
    {"ffn_gate_exps", "mlp.experts.gate_up_proj", " gpt_oss "},
    {"ffn_down_exps", "mlp.experts.down_proj", " gpt_oss "},

    {"attn_norm", "operator_norm", " lfm2 "},
    {"attn_q_norm", "self_attn.q_layernorm", " lfm2 "},
    {"attn_k_norm", "self_attn.k_layernorm", " lfm2 "},
    {"attn_output", "self_attn.out_proj", " lfm2 "},
    {"ffn_norm", "ffn_norm", " lfm2 "},
    {"ffn_gate", "feed_forward.w1", " lfm2 "},
    {"ffn_down", "feed_forward.w2", " lfm2 "},
    {"ffn_up", "feed_forward.w3", " lfm2 "},
    {"shortconv.conv", "conv.conv", " lfm2 "},
    {"shortconv.in_proj", "conv.in_proj", " lfm2 "},
    {"shortconv.out_proj", "conv.out_proj", " lfm2 "},

    {"ssm_in", "linear_attn.in_proj_qkvz", " qwen3_next "},
    {"ssm_ba", "linear_attn.in_proj_ba", " qwen3_next "},
    {"attn_qkv", "linear_attn.in_proj_qkv", kDeltaNets},
    {"attn_gate", "linear_attn.in_proj_z", kDeltaNets},
    {"ssm_alpha", "linear_attn.in_proj_a", kDeltaNets},
    {"ssm_beta", "linear_attn.in_proj_b", kDeltaNets},
    {"ssm_a", "linear_attn.A_log", kDeltaNets},
    {"ssm_dt", "linear_attn.dt_bias", kDeltaNets},
    {"ssm_conv1d", "linear_attn.conv1d", kDeltaNets},
    {"ssm_norm", "linear_attn.norm", kDeltaNets},
    {"ssm_out", "linear_attn.out_proj", kDeltaNets},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate", kDeltaNets},
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj", kDeltaNets},
    {"ffn_down_shexp", "mlp.shared_expert.down_proj", kDeltaNets},
    {"ffn_up_shexp", "mlp.shared_expert.up_proj", kDeltaNets},

    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"attn_output", "self_attn.o_proj"},
    {"post_attention_norm", "post_attention_layernorm"},
    {"ffn_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"ffn_gate_exps", "mlp.experts.*.gate_proj"},
    {"ffn_down_exps", "mlp.experts.*.down_proj"},
    {"ffn_up_exps", "mlp.experts.*.up_proj"}};

/// The converter gave these a ".weight" or a ".bias" that the checkpoint has not.
constexpr std::string_view kBareNames[] = {"attn_sinks",  "ssm_dt",           "layer_output_scale",
                                           "exp_probs_b", "ffn_gate_up_exps", "ffn_down_exps"};

int64_t valuesOf(const Shape &shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Status misshapen() { return fail("its shape does not fit the metadata"); }

/// The name of the `other` tensor of the same layer.
std::string twin(std::string name, std::string_view part, std::string_view other) {
  return name.replace(name.find(part), part.size(), other);
}

class Planner {
public:
  Planner(const GgufContents &contents, const Json &config)
      : contents_(contents), config_(config),
        family_(" " + config["model_type"].get<std::string>() + " ") {}

  Status add(const std::string &name, const Shape &shape) {
    std::string_view part = name;
    suffix_ = scope_ = "";
    for (const std::string_view suffix : {".weight", ".bias"})
      if (suffix_.empty() && part.ends_with(suffix)) {
        suffix_ = suffix;
        part.remove_suffix(suffix.size());
      }
    if (part.starts_with("blk.")) {
      uint32_t layer = 0;
      std::from_chars(part.data() + 4, part.data() + part.size(), layer);
      const std::string start = fmt::format("blk.{}.", layer);
      if (part.starts_with(start)) {
        // One past the model's last predicts further tokens.
        if (layer >= size(is(" gpt2 ") ? "n_layer" : "num_hidden_layers"))
          return {};
        part.remove_prefix(start.size());
        scope_ = fmt::format("{}.{}.", is(" gpt2 ") ? "transformer.h" : "model.layers", layer);
      }
    }
    GgufRecipe recipe{.shape = shape, .sources = {name}};
    if (is(" gpt_oss ") && part.ends_with("_exps"))
      return addInterleavedExperts(part, std::move(recipe));
    if (is(kGemma4) && (part == "ffn_gate_up_exps" || part == "ffn_down_exps"))
      return addWhole(part, std::move(recipe));
    if (part == "ffn_gate_up_exps") {
      LLMC_TRY(addExperts("ffn_gate_exps", recipe, 0, 2));
      return addExperts("ffn_up_exps", recipe, 1, 2);
    }
    if (part.ends_with("_exps"))
      return addExperts(part, recipe, 0, 1);
    if (is(kDeepseekExperts) && part.ends_with("_shexp") && size("n_shared_experts") == 0)
      return fail("expert_shared_count says that there is no shared expert");
    if (is(" deepseek_v3 ") && (part == "attn_k_b" || part == "attn_v_b"))
      return addLatentExpansion(part, name);
    if (isQwen3Next() && !is(" qwen3_next ") && part == "ssm_ba")
      return addStrengthsAndSteps(std::move(recipe));
    const int64_t queries = size("num_attention_heads") * size("head_dim");
    const int64_t keys = size("num_key_value_heads") * size("head_dim");
    const int64_t heads = size("linear_num_value_heads");
    const int64_t gates = heads * size("linear_value_head_dim");
    if (part == "attn_qkv" && !nameOf(part).ok())
      return addFused(std::move(recipe), {{"attn_q", queries}, {"attn_k", keys}, {"attn_v", keys}});
    if (part == "attn_qkv_gate" && is(kDeltaNets))
      return addFused(std::move(recipe), {{"attn_qkv", shape[0] - gates}, {"attn_gate", gates}});
    if (part == "ssm_beta_alpha" && is(kDeltaNets))
      return addFused(std::move(recipe), {{"ssm_beta", heads}, {"ssm_alpha", heads}});
    return addWhole(part, std::move(recipe));
  }

  std::vector<GgufRecipe> recipes;

private:
  bool is(std::string_view families) const { return families.find(family_) != families.npos; }
  /// Its files may stand for either of two families.
  bool isQwen3Next() const { return contents_.metadata["general.architecture"] == "qwen3next"; }
  int64_t size(const char *key) const { return config_.value(key, int64_t{0}); }

  Result<std::string> nameOf(std::string_view part) const {
    using Table = std::span<const Naming>;
    for (const auto &[theirs, ours, families] :
         scope_.empty() ? Table(kModelNames) : Table(kLayerNames))
      if (theirs == part && (families.empty() || is(families)))
        return scope_ + std::string(ours);
    return fail("llmc knows no such tensor in{}models", family_);
  }

  Status addWhole(std::string_view part, GgufRecipe recipe) {
    LLMC_ASSIGN(recipe.name, nameOf(part));
    if (std::ranges::count(kBareNames, part) == 0)
      recipe.name += suffix_;
    Shape &shape = recipe.shape;
    const int64_t columns = valuesOf(shape) / shape[0], headSize = size("head_dim");
    // llama.cpp rotates neighbouring columns of a head together, not its two halves.
    if (is(kPairedRope) && (part == "attn_q" || part == "attn_k")) {
      if (shape[0] % headSize != 0 || headSize % 2 != 0)
        return misshapen();
      recipe.swap = AxisSwap{2, headSize / 2, columns, recipe.first};
    }
    if (is(" gpt2 ") && !scope_.empty() && shape.size() == 2) {
      std::swap(shape[0], shape[1]);
      recipe.isTransposed = true;
    }
    if (is(kNormsPlusOne) && part.ends_with("_norm") && part != "ssm_norm")
      recipe.change = GgufRecipe::Change::PlusOne;
    if (part == "ssm_a")
      recipe.change = GgufRecipe::Change::NegatedExp;
    if (recipe.name.find(".linear_attn.") != std::string::npos && part != "ssm_norm" &&
        !isQwen3Next())
      LLMC_TRY(regroupValueHeads(part, recipe));
    if ((part == "ssm_conv1d" || part == "shortconv.conv") && shape.size() == 2)
      shape.insert(shape.begin() + 1, 1);
    if (part == "ffn_gate_inp_shexp" && shape.size() == 1)
      shape.insert(shape.begin(), 1);
    recipes.push_back(std::move(recipe));
    return {};
  }

  /// The file has every key head's first value head, then every second one, and so on.
  Status regroupValueHeads(std::string_view part, GgufRecipe &recipe) const {
    const int64_t keyHeads = size("linear_num_key_heads"), heads = size("linear_num_value_heads");
    const bool isScalar =
        part == "ssm_alpha" || part == "ssm_beta" || part == "ssm_a" || part == "ssm_dt";
    const int64_t width = isScalar ? 1 : size("linear_value_head_dim");
    const int64_t before =
        part == "attn_qkv" || part == "ssm_conv1d" ? 2 * keyHeads * size("linear_key_head_dim") : 0;
    const bool alongRows = part == "ssm_out";
    const Shape &shape = recipe.shape;
    if ((alongRows ? shape.back() : shape.front()) != before + heads * width)
      return misshapen();
    const int64_t step = alongRows ? 1 : valuesOf(shape) / shape.front();
    if (heads != keyHeads)
      recipe.swap =
          AxisSwap{keyHeads, heads / keyHeads, width * step, recipe.first + before * step};
    return {};
  }

  /// For each key head, Qwen3-Next has its value heads' strengths and then their steps.
  Status addStrengthsAndSteps(GgufRecipe recipe) {
    const int64_t keyHeads = size("linear_num_key_heads"), heads = size("linear_num_value_heads");
    if (recipe.shape.size() != 2)
      return misshapen();
    recipe.swap = AxisSwap{2, keyHeads, heads / keyHeads * recipe.shape[1]};
    return addFused(std::move(recipe), {{"ssm_beta", heads}, {"ssm_alpha", heads}});
  }

  /// The converter cuts this matrix into the keys' part, which it transposes, and the values'.
  /// Older files have it whole, some beside those two.
  Status addLatentExpansion(std::string_view part, const std::string &name) {
    const std::string keys = twin(name, part, "attn_k_b"), values = twin(name, part, "attn_v_b");
    const auto &shapes = contents_.shapes;
    if (shapes.contains(twin(name, part, "attn_kv_b")))
      return {};
    if (!shapes.contains(keys) || !shapes.contains(values))
      return fail("attn_k_b and attn_v_b must both be there");
    if (name == values)
      return {};
    const int64_t heads = size("num_attention_heads"), rank = size("kv_lora_rank");
    const int64_t keySize = size("qk_nope_head_dim"), valueSize = size("v_head_dim");
    if (shapes.at(keys) != Shape{heads, rank, keySize} ||
        shapes.at(values) != Shape{heads, valueSize, rank})
      return misshapen();
    return addWhole("attn_kv_b", {.shape = {heads * (keySize + valueSize), rank},
                                  .sources = {keys, values},
                                  .joinsHeads = true});
  }

  /// The converter has put several projections in one tensor, each with so many rows.
  Status addFused(GgufRecipe recipe,
                  std::initializer_list<std::pair<std::string_view, int64_t>> parts) {
    const int64_t values = valuesOf(recipe.shape), columns = values / recipe.shape[0];
    int64_t rowsLeft = recipe.shape[0];
    for (const auto &[part, rows] : parts) {
      if (rows <= 0 || rows > rowsLeft)
        return misshapen();
      recipe.shape[0] = rows;
      LLMC_TRY(addWhole(part, recipe));
      recipe.first += rows * columns;
      rowsLeft -= rows;
    }
    return rowsLeft == 0 ? Status() : misshapen();
  }

  /// Each expert has `matrices` in the stack, and this is number `index` of them.
  Status addExperts(std::string_view part, const GgufRecipe &stack, int64_t index,
                    int64_t matrices) {
    LLMC_ASSIGN(const std::string pattern, nameOf(part));
    const Shape &shape = stack.shape;
    if (shape.size() != 3 ||
        shape[0] != size("num_local_experts") + size("num_experts") + size("n_routed_experts") ||
        shape[1] % matrices != 0)
      return misshapen();
    const size_t star = pattern.find('*');
    assert(star != std::string::npos);
    for (int64_t expert = 0; expert < shape[0]; ++expert) {
      GgufRecipe &recipe = recipes.emplace_back(stack);
      recipe.name = std::string(pattern).replace(star, 1, std::to_string(expert)) + suffix_;
      recipe.shape = {shape[1] / matrices, shape[2]};
      recipe.first = (expert * matrices + index) * valuesOf(recipe.shape);
    }
    return {};
  }

  /// gpt-oss has [experts, inputs, outputs], with the gate in the even outputs.
  Status addInterleavedExperts(std::string_view part, GgufRecipe recipe) {
    const std::string &name = recipe.sources.front();
    const std::string up = twin(name, part, "ffn_up_exps");
    if (part == "ffn_up_exps" && contents_.shapes.contains(twin(name, part, "ffn_gate_exps")))
      return {};
    if (part == "ffn_gate_exps" && contents_.shapes.contains(up))
      recipe.sources.push_back(up);
    else if (part != "ffn_down_exps")
      return fail("gpt-oss needs ffn_gate_exps and ffn_up_exps, each on its own");
    LLMC_ASSIGN(recipe.name, nameOf(part));
    const Shape shape = recipe.shape;
    const int64_t count = std::ssize(recipe.sources);
    if (shape.size() != (suffix_ == ".bias" ? 2 : 3))
      return misshapen();
    if (suffix_ == ".bias") {
      recipe.name += "_bias";
      recipe.shape[1] *= count;
      recipe.swap = AxisSwap{shape[0] * shape[1], count};
    } else {
      recipe.shape = {shape[0], shape[2], count * shape[1]};
      recipe.swap = AxisSwap{shape[1], count * shape[0], shape[2]};
      recipe.isTransposed = true;
    }
    recipes.push_back(std::move(recipe));
    return {};
  }

  const GgufContents &contents_;
  const Json &config_;
  std::string family_;
  std::string scope_, suffix_; ///< Of the tensor in hand.
};

} // namespace

Result<std::vector<GgufRecipe>> recipesOfGguf(const GgufContents &contents, const Json &config) {
  Planner planner(contents, config);
  for (const auto &[name, shape] : contents.shapes) {
    if (!contents.ropeFactors.contains(name))
      LLMC_TRY(planner.add(name, shape).within("tensor " + name));
    if (planner.recipes.size() > kMaxGgufRecipes)
      return fail("with each expert's counted, it has more tensors than the limit of {}",
                  kMaxGgufRecipes);
  }
  return std::move(planner.recipes);
}

} // namespace llmc::models
