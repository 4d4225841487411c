#include "runtime/base/Json.h"
#include "test/models/ConfigText.h"

#include <gmock/gmock.h>

#include <bit>

namespace llmc::models {
namespace {

Rope ropeOf(std::string_view entries) { return *read("llama", entries).layers[0].attention.rope; }

// PyTorch's vectorised pow is not always correctly rounded, so a few may differ in the last bits.
TEST(Rope, FrequenciesAreThoseOfTransformers) {
  ASSERT_OK_AND_ASSIGN(Json rows, readJsonFile("test/models/rope.json"));
  int64_t total = 0, inexact = 0;
  for (Json &row : rows) {
    row["config"]["model_type"] = "llama";
    SCOPED_TRACE(row["config"].dump());
    ASSERT_OK_AND_ASSIGN(const ParsedConfig parsed, parseConfig(row["config"].dump()));
    const Rope &rope = *parsed.decoder.layers[0].attention.rope;
    const auto expected = row["frequencies"].get<std::vector<float>>();
    EXPECT_DOUBLE_EQ(rope.magnitude, row["magnitude"].get<double>());
    ASSERT_EQ(rope.frequencies.size(), expected.size());
    for (size_t pair = 0; pair < expected.size(); ++pair, ++total) {
      const int steps =
          std::bit_cast<int>(rope.frequencies[pair]) - std::bit_cast<int>(expected[pair]);
      EXPECT_LE(std::abs(steps), 2) << "pair " << pair;
      inexact += steps != 0;
    }
  }
  EXPECT_LT(inexact, total / 20);
  RecordProperty("inexact", fmt::format("{} of {}", inexact, total));
}

TEST(Rope, TheKindIsNamedByEitherKey) {
  const Rope older = ropeOf(R"("rope_scaling": {"type": "linear", "factor": 2})");
  EXPECT_EQ(older.frequencies[0], 0.5F);
  EXPECT_EQ(older, ropeOf(R"("rope_scaling": {"rope_type": "linear", "factor": 2})"));
  EXPECT_EQ(older, ropeOf(R"("rope_parameters": {"rope_type": "linear", "type": "linear",
                                                 "factor": 2})"));
  EXPECT_EQ(ropeOf(R"("rope_scaling": {"rope_type": "default"})"), ropeOf(""));
}

TEST(Rope, NoDefaultOverridesAStatedTheta) {
  const Rope stated = ropeOf(R"("rope_theta": 500000)");
  const std::string newer = R"("rope_parameters": {"rope_theta": 500000})";
  EXPECT_NE(stated, ropeOf(""));
  EXPECT_EQ(stated, ropeOf(newer));
  EXPECT_EQ(stated, ropeOf(newer + R"(, "rope_theta": 10000, "rope_scaling": null)"));
  EXPECT_FAILURE(parse("llama", newer + R"(, "rope_scaling": {"type": "linear", "factor": 1})"),
                 "rope_parameters.rope_theta is 500000", "would use 10000");
  EXPECT_EQ(stated, ropeOf(R"("rope_theta": 500000, "rope_parameters": {"rope_type": "default"})"));
}

TEST(Rope, ScalingExtendsThePositionsThatTheConfigStates) {
  const auto positions = [](std::string_view scaling) {
    return read("qwen2",
                fmt::format(R"("max_position_embeddings": 100, "rope_scaling": {{{}}})", scaling))
        .maxPositions;
  };
  const std::string yarn = R"("type": "yarn", "factor": 4, "original_max_position_embeddings": )";
  EXPECT_EQ(positions(yarn + "100"), 400);
  EXPECT_EQ(positions(yarn + "80"), 320);
  EXPECT_EQ(positions(yarn + "20"), 100);
  EXPECT_EQ(positions(R"("type": "linear", "factor": 2.5)"), 250);
  EXPECT_EQ(positions(R"("type": "yarn", "factor": 1e30)"), 1 << 24);
}

TEST(Rope, WhatItCannotDoIsRefusedByName) {
  const auto scaled = [](std::string_view entries) {
    return parse("llama", fmt::format(R"("rope_scaling": {{{}}})", entries));
  };
  EXPECT_FAILURE(scaled(R"("type": "dynamic", "factor": 2)"), "rope_scaling.type", "dynamic");
  EXPECT_FAILURE(scaled(R"("rope_type": "longrope")"), "short_factor is missing");
  EXPECT_FAILURE(scaled(R"("rope_type": "axial")"), "axial", "llama3 and yarn");
  EXPECT_FAILURE(scaled(R"("type": "linear")"), "rope_scaling.factor is missing");
  EXPECT_FAILURE(scaled(R"("factor": 2)"), "rope_scaling.factor is 2");
  EXPECT_FAILURE(scaled(R"("mrope_section": [16, 24, 24])"), "mrope_section");
  EXPECT_FAILURE(scaled(R"("full_attention": {"rope_theta": 1e6})"), "full_attention");
  EXPECT_FAILURE(scaled(R"("type": "linear", "factor": 2, "partial_rotary_factor": 0.5)"),
                 "partial_rotary_factor", "whole heads");
  EXPECT_FAILURE(
      scaled(R"("type": "yarn", "factor": 1e30, "mscale": 3e38, "mscale_all_dim": 1e-9)"),
      "rope_scaling", "finite");
  EXPECT_FAILURE(parse("llama", R"("rope_scaling": "linear")"), "expected an object");
}

} // namespace
} // namespace llmc::models
