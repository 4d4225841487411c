#include "models/gguf/GgufConfig.h"

#include "models/ReadConfig.h"
#include "models/gguf/Translation.h"

#include <algorithm>

namespace llmc::models {
namespace {

using gguf::Architecture;
using gguf::kKeyValueHeads;
using gguf::Translation;

void readCommon(Translation &t, const Architecture &architecture) {
  Config &in = t.in;
  t.layers = t.required("block_count", kMaxLayers);
  t.layers -= in.index("nextn_predict_layers", 0, t.layers - 1);
  t.hidden = t.required("embedding_length", kMaxHidden);
  t.heads = t.required("attention.head_count", kMaxHeads);
  t.headSize =
      in.size("attention.key_length", std::max<int64_t>(t.hidden / t.heads, 1), kMaxHeadSize);
  t.valueSize = in.size("attention.value_length", t.headSize, kMaxHeadSize);
  t.rotated = in.size("rope.dimension_count", t.headSize, t.headSize);
  t.out.update({{"vocab_size", t.contents.shapes.at("token_embd.weight").front()},
                {"hidden_size", t.hidden},
                {"num_hidden_layers", t.layers},
                {"num_attention_heads", t.heads},
                {"head_dim", t.headSize},
                {"max_position_embeddings", t.required("context_length", kMaxPositions)},
                {"rms_norm_eps", in.positive(architecture.epsilonKey, std::nullopt)},
                {"tie_word_embeddings", !t.has("output.weight")}});
  t.out["pad_token_id"] = nullptr; // transformers' defaults lie outside smaller vocabularies.
  if (t.mlpWidth(0) > 0)
    t.out["intermediate_size"] = t.mlpWidth(0);
  else if (in.isSet("feed_forward_length"))
    t.out["intermediate_size"] = in.size("feed_forward_length", 1, kMaxMlpWidth);
  if (t.has("blk.0.attn_output.bias"))
    t.out["attention_bias"] = true;
  if (t.has("blk.0.ffn_down.bias"))
    t.out["mlp_bias"] = true;
  t.out["rope_parameters"] = gguf::readRope(t);
}

/// Keys that change the maths if they are set, so a family that has not read them cannot run.
constexpr std::string_view kBearing[] = {"attention.clamp_kqv",
                                         "attention.max_alibi_bias",
                                         "attention.scale",
                                         "attention.temperature_scale",
                                         "attn_logit_softcapping",
                                         "embedding_scale",
                                         "expert_count",
                                         "expert_gating_func",
                                         "expert_weights_scale",
                                         "final_logit_softcapping",
                                         "logit_scale",
                                         "residual_scale",
                                         "rope.scaling.attn_factor",
                                         "rope.scaling.yarn_ext_factor",
                                         "rope.scaling.yarn_log_multiplier"};

Result<const Architecture *> findArchitecture(const Json &metadata) {
  Findings findings;
  Config config(metadata, findings);
  if (config.optionalText("general.type").value_or("model") != "model")
    config.refuse("general.type", "only a whole language model can be read from GGUF");
  if (config.has("prism.hadamard.version"))
    config.refuse("prism.hadamard.version", "rotated weights are not supported");
  const std::optional<std::string> name = config.optionalText("general.architecture");
  std::string known;
  for (const Architecture &architecture : gguf::architectures()) {
    if (name == architecture.name && findings.status.ok())
      return &architecture;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", architecture.name);
  }
  config.refuse("general.architecture", "those that are read from GGUF are " + known);
  return findings.status;
}

} // namespace

bool holdsRopeFactors(std::string_view name, const std::vector<int64_t> &shape) {
  return shape.size() == 1 && shape[0] <= kMaxHeadSize &&
         (name == "rope_freqs.weight" || name == "rope_factors_long.weight" ||
          name == "rope_factors_short.weight");
}

Status checkGgufFamily(const Json &metadata) { return findArchitecture(metadata).status(); }

Result<Json> configOfGguf(const GgufContents &contents) {
  LLMC_ASSIGN(const Architecture *architecture, findArchitecture(contents.metadata));
  if (!contents.shapes.contains("token_embd.weight"))
    return fail("it has no tensor token_embd.weight");
  const std::string prefix = fmt::format("{}.", architecture->name);
  Json keys = Json::object(), config = {{"model_type", architecture->modelType}};
  for (const auto &[key, value] : contents.metadata.items())
    if (key.starts_with(prefix))
      keys[key.substr(prefix.size())] = value;

  Findings findings;
  Config in(keys, findings, prefix);
  Translation translation{contents, in, config};
  readCommon(translation, *architecture);
  // The key/value heads are one number, or one for each layer.
  const Json heads = keys.value(kKeyValueHeads, Json(translation.heads));
  if (architecture->hasHeadsByLayer && !heads.is_array())
    keys[kKeyValueHeads] = Json(static_cast<size_t>(translation.layers), heads);
  if (!architecture->hasHeadsByLayer) {
    if (heads.is_array() && !heads.empty() &&
        std::equal(heads.begin() + 1, heads.end(), heads.begin()))
      keys[kKeyValueHeads] = heads[0];
    config["num_key_value_heads"] = in.size(kKeyValueHeads, translation.heads, kMaxHeads);
  }
  architecture->read(translation);
  if (translation.rotated != translation.headSize)
    in.refuse("rope.dimension_count", "this family rotates whole heads");
  if (translation.valueSize != translation.headSize)
    in.refuse("attention.value_length", "it must be that of the keys");
  if (!in.flag("attention.causal", true))
    in.refuse("attention.causal", "only causal attention is supported");
  for (const std::string &key : in.unreadKeys())
    if (std::ranges::count(kBearing, key) > 0)
      in.refuse(key, "this family has no such setting");
  LLMC_TRY(findings.status);
  LLMC_TRY(parseConfig(config.dump()).status().within("as a config"));
  return config;
}

} // namespace llmc::models
