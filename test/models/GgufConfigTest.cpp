#include "models/gguf/GgufConfig.h"

#include "models/gguf/GgufTensors.h"
#include "test/support/Expect.h"

#include <gtest/gtest.h>

namespace llmc::models {
namespace {

/// DeepSeek-V3's sizes, with no keys for groups of experts.
Json deepseekWith(const Json &changes) {
  Json keys = {{"block_count", 61},
               {"context_length", 4096},
               {"embedding_length", 7168},
               {"feed_forward_length", 18432},
               {"attention.head_count", 128},
               {"attention.key_length", 192},
               {"attention.value_length", 128},
               {"attention.kv_lora_rank", 512},
               {"attention.layer_norm_rms_epsilon", 1e-6},
               {"rope.dimension_count", 64},
               {"expert_count", 256},
               {"expert_used_count", 8},
               {"expert_feed_forward_length", 2048},
               {"expert_gating_func", 2}};
  keys.update(changes);
  Json metadata = {{"general.architecture", "deepseek2"}};
  for (const auto &[key, value] : keys.items())
    metadata["deepseek2." + key] = value;
  return metadata;
}

GgufContents contentsOf(const Json &metadata) {
  return {metadata, {{"token_embd.weight", {129280, 7168}}}};
}

Json groupsOf(const Json &changes) {
  const Result<Json> config = configOfGguf(contentsOf(deepseekWith(changes)));
  EXPECT_OK(config);
  return config.ok() ? Json{config->at("n_group"), config->at("topk_group")} : Json();
}

TEST(GgufConfig, DeepseekV3KeepsItsGroupsOfExpertsWithoutKeys) {
  EXPECT_EQ(groupsOf(Json::object()), Json({8, 4}));
  EXPECT_EQ(groupsOf({{"expert_count", 384}}), Json({1, 1})); // Kimi K2.
  EXPECT_EQ(groupsOf({{"expert_group_count", 4}, {"expert_group_used_count", 2}}), Json({4, 2}));
}

TEST(GgufConfig, RefusesASoftmaxRouterOfDeepseekV2) {
  EXPECT_FAILURE(configOfGguf(contentsOf(deepseekWith({{"expert_gating_func", 1}}))),
                 "expert_gating_func", "sigmoid");
}

TEST(GgufConfig, RefusesASharedExpertThatNoKeyCounts) {
  const Json metadata = deepseekWith(Json::object());
  GgufContents contents = contentsOf(metadata);
  contents.shapes["blk.3.ffn_up_shexp.weight"] = {2048, 7168};
  const Result<Json> config = configOfGguf(contents);
  ASSERT_TRUE(config.ok());
  EXPECT_FAILURE(recipesOfGguf(contents, *config), "ffn_up_shexp", "expert_shared_count");
}

} // namespace
} // namespace llmc::models
