#include "models/Presets.h"
#include "runtime/base/Json.h"
#include "test/models/ConfigText.h"
#include "test/support/TemporaryFolder.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

namespace llmc::models {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Attention attentionOf(std::string_view family, std::string_view entries = "") {
  return read(family, entries).layers.front().attention;
}

/// Of four layers; 0 for none.
std::vector<int64_t> windowsOf(std::string_view family, std::string_view entries = "") {
  const Decoder decoder = read(
      family, fmt::format(R"("num_hidden_layers": 4{}{})", entries.empty() ? "" : ",", entries));
  std::vector<int64_t> windows;
  windows.reserve(decoder.layers.size());
  for (const Layer &layer : decoder.layers)
    windows.push_back(layer.attention.window.value_or(0));
  return windows;
}

TEST(Config, AStatedHeadSizeWins) {
  const Attention attention =
      attentionOf("qwen3", R"("hidden_size": 1000, "num_attention_heads": 32, "head_dim": 64)");
  EXPECT_EQ(attention.headSize, 64);
  EXPECT_EQ(attention.scale, 0.125);
}

TEST(Config, AbsentAndNullAreSeparateCases) {
  EXPECT_EQ(attentionOf("gemma").headSize, 256);
  EXPECT_EQ(attentionOf("gemma", R"("head_dim": null)").headSize, 3072 / 16);
  EXPECT_EQ(attentionOf("mixtral").headSize, 128);
  EXPECT_EQ(attentionOf("mixtral", R"("head_dim": null)").headSize, 128);

  EXPECT_EQ(attentionOf("mistral").window, 4096);
  EXPECT_EQ(attentionOf("mistral", R"("sliding_window": null)").window, std::nullopt);
  EXPECT_EQ(attentionOf("mixtral").window, std::nullopt);

  EXPECT_EQ(attentionOf("mistral").keyValueHeads, 8);
  EXPECT_EQ(attentionOf("mistral", R"("num_key_value_heads": null)").keyValueHeads, 32);

  EXPECT_EQ(read("llama", R"("rope_scaling": null)"), read("llama"));
  EXPECT_EQ(read("gpt2").layers[0].mlp.width, 3072);
  EXPECT_EQ(read("gpt2", R"("n_inner": null)").layers[0].mlp.width, 3072);
  EXPECT_EQ(read("gpt2", R"("n_inner": 100)").layers[0].mlp.width, 100);
  EXPECT_FAILURE(parse("llama", R"("hidden_size": null)"), "hidden_size is null");
}

TEST(Config, DefaultsDependOnTheFamily) {
  for (const char *family : {"gpt2", "gemma", "gemma2"})
    EXPECT_TRUE(read(family).tiedHead) << family;
  for (const char *family : {"llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe"})
    EXPECT_FALSE(read(family).tiedHead) << family;
  EXPECT_FALSE(read("gpt2", R"("tie_word_embeddings": false)").tiedHead);
  EXPECT_EQ(read("llama"), read("llama", R"("rope_theta": 10000)"));
  EXPECT_EQ(read("mixtral"), read("mixtral", R"("rope_theta": 1e6, "rms_norm_eps": 1e-5)"));
}

TEST(Config, EndTokensAreAnIntegerOrAList) {
  for (const char *entry : {R"("eos_token_id": 2)", R"("eos_token_id": [2, 7])"}) {
    ASSERT_OK_AND_ASSIGN(const ParsedConfig parsed, parse("llama", entry));
    EXPECT_THAT(parsed.warnings, IsEmpty());
  }
}

TEST(Config, GeluIsTheTanhFormToGemmaAlone) {
  const auto activation = [](std::string_view family, std::string_view entries) {
    return read(family, entries).layers[0].mlp.activation;
  };
  EXPECT_EQ(activation("gemma", R"("hidden_act": "gelu")"), Activation::GeluTanh);
  EXPECT_EQ(activation("gemma", R"("hidden_act": "gelu", "hidden_activation": null)"),
            Activation::GeluTanh);
  EXPECT_EQ(activation("gemma", R"("hidden_activation": "relu")"), Activation::GeluTanh);
  EXPECT_EQ(activation("gemma2", R"("hidden_activation": "gelu")"), Activation::GeluErf);
  EXPECT_EQ(activation("llama", R"("hidden_act": "gelu")"), Activation::GeluErf);
  EXPECT_EQ(activation("gpt2", R"("activation_function": "gelu")"), Activation::GeluErf);
  EXPECT_EQ(activation("gpt2", ""), Activation::GeluTanh);
}

TEST(Config, QwensWindowNeedsItsSwitchAndStartsAtALayer) {
  const std::string window = R"("sliding_window": 8, "max_window_layers": 3)";
  const std::string used = window + R"(, "use_sliding_window": true)";
  for (const char *family : {"qwen2", "qwen3"}) {
    EXPECT_THAT(windowsOf(family, window), ElementsAre(0, 0, 0, 0));
    EXPECT_THAT(windowsOf(family, used), ElementsAre(0, 0, 0, 8));
  }
  EXPECT_THAT(windowsOf("qwen3_moe", window), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(windowsOf("qwen3_moe", used), ElementsAre(8, 8, 8, 8));
  EXPECT_THAT(parse("qwen3_moe", used)->warnings, ElementsAre(HasSubstr("max_window_layers")));
}

TEST(Config, Gemma2SlidesOnEvenLayersUnlessLayerTypesSays) {
  EXPECT_THAT(windowsOf("gemma2"), ElementsAre(4096, 0, 4096, 0));
  const std::string types = R"("layer_types": ["full_attention", "sliding_attention",
                                               "sliding_attention", "full_attention"])";
  EXPECT_THAT(windowsOf("gemma2", types), ElementsAre(0, 4096, 4096, 0));
  EXPECT_THAT(windowsOf("mistral", types), ElementsAre(0, 4096, 4096, 0));
  EXPECT_FAILURE(parse("gemma2", types), "layer_types", "4 entries for 26 layers");
  EXPECT_FAILURE(parse("qwen2", types + R"(, "num_hidden_layers": 4)"), "layer 1 slides");
  EXPECT_FAILURE(parse("qwen3", R"("num_hidden_layers": 1, "layer_types": ["linear_attention"])"),
                 "linear_attention");
}

TEST(Config, Gemma2HasTwoSoftCapsAndItsOwnScale) {
  const Decoder decoder = read("gemma2", R"("query_pre_attn_scalar": 64)");
  EXPECT_EQ(decoder.logitSoftCap, 30);
  EXPECT_EQ(decoder.layers[0].attention.softCap, 50);
  EXPECT_EQ(decoder.layers[0].attention.scale, 0.125);
  EXPECT_EQ(attentionOf("gemma2", R"("attn_logit_softcapping": null)").softCap, std::nullopt);
  EXPECT_EQ(read("gemma2", R"("final_logit_softcapping": null)").logitSoftCap, std::nullopt);
}

TEST(Config, SomeStructureHasNoKey) {
  const Attention qwen2 = attentionOf("qwen2");
  for (const Projection &input : qwen2.inputs)
    EXPECT_TRUE(input.bias);
  EXPECT_FALSE(qwen2.output.bias);
  EXPECT_EQ(attentionOf("qwen3").queryNorm, "self_attn.q_norm");
  EXPECT_EQ(attentionOf("qwen3_moe").keyNorm, "self_attn.k_norm");
  EXPECT_EQ(read("gemma").norm.kind, Norm::Kind::RmsPlusOne);
  EXPECT_EQ(read("gemma2").embeddingScale, 48);
}

TEST(Config, Gpt2ScalesAttentionAsAsked) {
  EXPECT_EQ(attentionOf("gpt2", R"("scale_attn_weights": false)").scale, 1);
  EXPECT_EQ(read("gpt2", R"("scale_attn_by_inverse_layer_idx": true)").layers[3].attention.scale,
            0.125 / 4);
}

TEST(Config, BothGenerationsOfSpellingAreRead) {
  EXPECT_EQ(read("llama", R"("torch_dtype": "float16")").dataType, DataType::F16);
  EXPECT_EQ(read("llama", R"("dtype": "bfloat16")").dataType, DataType::BF16);
  EXPECT_FALSE(parse("llama", R"("dtype": null)")->statesDataType);
  EXPECT_EQ(read("qwen3_moe", R"("num_experts": 16)").layers[0].experts->count, 16);
  EXPECT_EQ(read("qwen3_moe", R"("num_local_experts": 16)").layers[0].experts->count, 16);
  EXPECT_FAILURE(parse("gpt2", R"("n_layer": 2, "num_hidden_layers": 3)"), "n_layer is 2",
                 "num_hidden_layers, is 3");
}

TEST(Config, UnsupportedMathsIsRefusedByName) {
  for (const auto &[key, value] : std::map<std::string, std::string>{
           {"quantization", R"({"bits":4})"},
           {"use_bidirectional_attention", "true"},
           {"add_cross_attention", "true"},
           {"is_causal", "false"},
           {"rope_interleaved", "true"},
           {"transformers_weights", R"("other.safetensors")"},
           {"pruned_heads", R"({"0":[1]})"},
           {"hidden_act", R"("xielu")"},
           {"dtype", R"("float8_e4m3fn")"},
           {"architectures", R"(["LlamaForSequenceClassification"])"},
       })
    EXPECT_FAILURE(parse("llama", fmt::format(R"("{}": {})", key, value)), key, value);
  EXPECT_FAILURE(parse("mamba"), "mamba", "gpt2, llama");
  EXPECT_FAILURE(parseConfig("{}"), "model_type is missing");
  EXPECT_FAILURE(parseConfig(R"({"peft_type": "LORA"})"), "adapter");
  EXPECT_FAILURE(parseConfig("[]"), "JSON object");
}

TEST(Config, WhatANewerFamilyMayHaveBesidesIsRefusedByName) {
  EXPECT_FAILURE(parse("granitemoehybrid"), "layer_types", "Mamba");
  EXPECT_FAILURE(parse("gemma4_text", R"("use_bidirectional_attention": "all")"), "causal");
  EXPECT_FAILURE(parse("gemma4_text", R"("per_layer_config": {"1": {"sliding_window": 9}})"),
                 "per_layer_config.1.sliding_window");
  EXPECT_FAILURE(parse("gemma4_text", R"("num_kv_shared_layers": 26)"), "no earlier layer");
  EXPECT_FAILURE(parse("gemma3_text", R"("rope_parameters": {"rope_theta": 5})"), "full_attention");
  EXPECT_FAILURE(parse("gemma3", R"("text_config": {"model_type": "mamba"})"),
                 "text_config.model_type");
  EXPECT_FAILURE(parse("glm4_moe", R"("head_dim": 128, "n_group": 3)"), "n_group");
}

TEST(Config, OlderSpellingsOfSettingsByLayerMeanTheSame) {
  EXPECT_EQ(
      read(
          "gemma3_text",
          R"("rope_theta": 5, "rope_local_base_freq": 7, "rope_scaling": {"rope_type": "linear", "factor": 8})"),
      read("gemma3_text", R"("rope_parameters": {"sliding_attention": {"rope_theta": 7},
                 "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 5}})"));
  EXPECT_EQ(
      read("gemma4_text", R"("num_hidden_layers": 12, "global_head_dim": 64)"),
      read(
          "gemma4_text",
          R"("num_hidden_layers": 12, "per_layer_config": {"05": {"head_dim": 64}, "11": {"head_dim": 64}})"));
}

TEST(Config, AForeignKeyDrawsAWarningIfItIsSet) {
  ASSERT_OK_AND_ASSIGN(const ParsedConfig parsed,
                       parse("mistral", R"("mlp_bias": true, "attention_bias": false,
                                           "quantization_config": null, "use_cache": true)"));
  EXPECT_THAT(parsed.warnings, ElementsAre(AllOf(HasSubstr("mlp_bias"), HasSubstr("ignored"))));
}

TEST(Config, AWindowInAFamilyWithoutOneLimitsTheLength) {
  const Decoder limited = read("llama", R"("sliding_window": 100)");
  EXPECT_EQ(limited.maxPositions, 100);
  EXPECT_EQ(limited.layers[0].attention.window, std::nullopt);
  EXPECT_EQ(read("llama", R"("sliding_window": 4096)"), read("llama"));
  EXPECT_EQ(read("qwen2", R"("sliding_window": 100)"), read("qwen2"));
}

TEST(Config, NumbersThatAreNotFiniteAreKeptOutOfTheMathsAndInTheText) {
  for (const std::string number : {"Infinity", "-Infinity", "NaN"}) {
    for (const char *key : {"rms_norm_eps", "rope_theta", "sliding_window", "hidden_size",
                            "final_logit_softcapping", "query_pre_attn_scalar"})
      EXPECT_FAILURE(parse("gemma2", fmt::format(R"("{}": {})", key, number)), key);
    EXPECT_FAILURE(
        parse("llama", R"("rope_scaling": {"type": "yarn", "beta_fast": )" + number + "}"),
        "beta_fast");
    ASSERT_OK_AND_ASSIGN(const ParsedConfig parsed,
                         parse("llama", R"("limits": [0.5, {"a": )" + number + "}, []]"));
    EXPECT_EQ(parsed.json, R"({"limits":[0.5,{"a":)" + number + R"(},[]],"model_type":"llama"})");
  }
}

TEST(Config, ImpossibleShapesAreRefusedWithTheirLimits) {
  EXPECT_FAILURE(parse("llama", R"("num_hidden_layers": 4000000000)"), "4000000000", "1 to 1024");
  EXPECT_FAILURE(parse("llama", R"("vocab_size": 1e30)"), "vocab_size", "4194304");
  EXPECT_FAILURE(parse("llama", R"("hidden_size": "4096")"), R"(hidden_size is "4096")");
  EXPECT_FAILURE(parse("llama", R"("num_attention_heads": 0)"), "num_attention_heads is 0");
  EXPECT_FAILURE(parse("llama", R"("num_attention_heads": 7)"), "divide hidden_size 4096");
  EXPECT_FAILURE(parse("llama", R"("num_key_value_heads": 5)"), "5 key/value", "32 query");
  EXPECT_FAILURE(parse("llama", R"("head_dim": 15)"), "even");
  EXPECT_FAILURE(parse("llama", R"("rms_norm_eps": -1)"), "rms_norm_eps is -1");
  EXPECT_FAILURE(parse("gpt2", R"("n_head": 7)"), "n_head is 7", "768");
  EXPECT_FAILURE(parse("mixtral", R"("num_experts_per_tok": 9)"), "9 of 8");
}

TEST(Config, FilesAreReadAsTheyAreSavedAndNamedInErrors) {
  const test::TemporaryFolder folder;
  ASSERT_OK_AND_ASSIGN(
      const ParsedConfig parsed,
      readConfig(folder.write("a.json", "\xef\xbb\xbf{\r\n\"model_type\": \"gpt2\"\r\n}\r\n\r\n")));
  EXPECT_EQ(parsed.decoder, read("gpt2"));
  EXPECT_FAILURE(readConfig(folder.write("b.json", R"({"model_type": 3})")), "b.json", "is 3");
  EXPECT_FAILURE(readConfig(folder.write("c.json", std::string(5 << 20, ' '))), "c.json", "limit");
}

std::vector<std::filesystem::path> fixtures() {
  std::vector<std::filesystem::path> folders;
  for (const auto &entry : std::filesystem::directory_iterator("test/fixtures"))
    if (std::filesystem::exists(entry.path() / "config.json"))
      folders.push_back(entry.path());
  std::ranges::sort(folders);
  return folders;
}

TEST(Config, FixturesHaveTheParameterCountsOfTransformers) {
  std::set<std::string> families;
  for (const std::filesystem::path &folder : fixtures()) {
    ASSERT_OK_AND_ASSIGN(const ParsedConfig parsed, readConfig(folder / "config.json"));
    ASSERT_OK_AND_ASSIGN(const Json expected, readJsonFile(folder / "expected.json"));
    EXPECT_EQ(countParameters(graphOf(parsed.decoder)), expected["parameters"].get<int64_t>())
        << folder;
    EXPECT_THAT(parsed.warnings, IsEmpty());
    families.insert(parsed.decoder.family);
  }
  EXPECT_EQ(families.size(), 25);
}

TEST(Config, AnyValueUnderAnyKeyGivesASoundModelOrOneLine) {
  const Json values = Json::parse(R"([null, true, -1, 0, 1, 3, 0.5, 1e300, 18446744073709551615,
                                      "", "a\nb", [], [[]], [-1], {}, {"type": 1}])");
  std::mt19937 random(1);
  for (const std::filesystem::path &folder : fixtures()) {
    ASSERT_OK_AND_ASSIGN(const Json original, readJsonFile(folder / "config.json"));
    const Json leaves = original.flatten();
    for (const auto &leaf : leaves.items()) {
      Json config = original;
      config[Json::json_pointer(leaf.key())] = values[random() % values.size()];
      const Result<ParsedConfig> parsed = parseConfig(config.dump());
      if (parsed.ok())
        EXPECT_GT(countParameters(graphOf(parsed->decoder)), 0) << config;
      else
        EXPECT_FAILURE(parsed, " is ") << config;
    }
  }
}

TEST(Presets, HaveThePublishedParameterCounts) {
  const std::map<std::string_view, int64_t> published = {
      {"gpt2", 124'439'808},
      {"gpt2_medium", 354'823'168},
      {"gpt2_xl", 1'557'611'200},
      {"gpt2_4b", 4'196'936'448},
      {"gpt2_6b", 6'251'450'368},
      {"gpt2_8b", 8'314'143'744},
      {"gpt2_10b", 10'279'047'168},
      {"gpt2_12b", 12'292'845'568},
      {"gpt2_14b", 14'306'643'968},
      {"gpt2_20b", 20'555'431'936},
      {"gpt2_24b", 24'582'496'256},
      {"smollm2-135m", 134'515'008},
      {"llama-2-7b", 6'738'415'616},
      {"llama-2-70b", 68'976'648'192},
      {"llama-3.1-8b", 8'030'261'248},
      {"llama-3.2-1b", 1'235'814'400},
      {"mistral-7b-v0.1", 7'241'732'096},
      {"mixtral-8x7b", 46'702'792'704},
      {"qwen2.5-0.5b", 494'032'768},
      {"qwen3-0.6b", 596'049'920},
      {"qwen3-30b-a3b", 30'532'122'624},
      {"gemma-2b", 2'506'172'416},
      {"gemma-7b", 8'537'680'896},
      {"gemma-2-2b", 2'614'341'888},
      {"llama-3.3-70b", 70'553'706'496},
      {"smollm3-3b", 3'075'098'624},
      {"olmo-3-7b", 7'298'011'136},
      {"phi-4", 14'659'507'200},
      {"gemma-3-1b", 999'885'952},
      // Of these, what transformers counts for the text model alone.
      {"gemma-3-27b", 27'009'346'304},
      {"qwen3.5-4b", 4'205'751'296},
      {"gemma-3-4b", 3'880'263'168},
      {"gemma-3-12b", 11'766'034'176},
      {"granite-4.0-350m", 352'379'904},
      {"lfm2-1.2b", 1'170'340'608},
      {"ministral-3-8b", 8'489'553'920},
      {"qwen3-next-80b-a3b", 79'674'391'296},
      {"qwen3.5-0.8b", 752'393'024},
      {"qwen3.5-9b", 8'953'803'264},
      {"qwen3.5-27b", 26'895'998'464},
      {"qwen3.5-35b-a3b", 34'660'610'688},
      {"gpt-oss-20b", 20'914'757'184},
      {"gpt-oss-120b", 116'829'156'672},
      {"deepseek-v3", 671'026'404'352},
      {"gemma-4-e2b", 4'628'569'344},
      {"gemma-4-31b", 30'697'345'280},
      {"gemma-4-26b-a4b", 25'233'141'760},
      {"glm-4.5-air", 106'852'245'504},
  };
  EXPECT_EQ(presetNames().size(), published.size());
  for (const std::string_view name : presetNames())
    EXPECT_EQ(countParameters(graphOf(findPreset(name)->decoder)), published.at(name)) << name;
  EXPECT_FALSE(findPreset("gpt5"));
  EXPECT_THAT(describePresets(), testing::ContainsRegex("llama-3.1-8b +llama +8,030,261,248 "));
}

} // namespace
} // namespace llmc::models
