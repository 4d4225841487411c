#include "runtime/checkpoint/Adapter.h"
#include "runtime/checkpoint/Convert.h"
#include "runtime/checkpoint/LoadWeights.h"
#include "test/support/Expect.h"
#include "test/support/SafetensorsWriter.h"
#include "test/support/SampleArtifact.h"
#include "test/support/TemporaryFolder.h"

#include <gmock/gmock.h>

namespace llmc::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using Values = std::vector<float>;

std::string factorName(const std::string &module, std::string_view ending) {
  return fmt::format("{}{}{}", kAdapterPrefix, module, ending);
}

Values valuesOf(const Weight &weight, const WeightSource &source) {
  std::vector<std::byte> bytes(weight.bytes());
  EXPECT_OK(fillRows(weight, 0, weight.rows, source, bytes.data()));
  Values values(weight.rows * weight.columns);
  convertFloats(weight.type, bytes.data(), DataType::F32, values.data(), std::ssize(values));
  return values;
}

class Adapters : public ::testing::Test {
protected:
  /// B A is [[10, 20, 30], [100, 200, 300]].
  std::vector<TensorToWrite> tensors = {f32Tensor(factorName("up", kLoraA), {1, 3}, {1, 2, 3}),
                                        f32Tensor(factorName("up", kLoraB), {2, 1}, {10, 100})};

  Result<Adapter> open(std::string_view options = "") {
    folder.write(kAdapterConfigFile,
                 fmt::format(R"({{"peft_type": "LORA", "r": 1, "lora_alpha": 2{}{}}})",
                             options.empty() ? "" : ", ", options));
    folder.write(kAdapterWeightsFile, safetensorsBytes(tensors));
    return Adapter::open(folder.path());
  }

  /// The one weight of `artifact`, read from `stored` with the adapter merged in.
  Result<Values> merged(const Weight &weight, const TensorToWrite &stored) {
    LLMC_TRY(open().status());
    artifact.weights = {weight};
    LLMC_ASSIGN(const Checkpoint base,
                Checkpoint::open(folder.write("base.safetensors", safetensorsBytes({stored}))));
    LLMC_ASSIGN(auto source, makeCheckpointSource(base, artifact.checkpoint, artifact.weights, {}));
    LLMC_ASSIGN(source, makeMergedSource(std::move(source), folder.path(), artifact));
    return valuesOf(weight, *source);
  }

  void trainFactorsOf(const std::string &module, int64_t rank, int64_t inputs = 3) {
    artifact.training = {.kind = TrainingKind::Lora, .loraRank = rank};
    artifact.weights = {wholeWeight(factorName(module, kLoraA), {rank, inputs}),
                        wholeWeight(factorName(module, kLoraB), {2, rank})};
    for (Weight &weight : artifact.weights)
      weight.role = WeightRole::Adapter;
  }

  TemporaryFolder folder;
  Artifact artifact;
};

TEST_F(Adapters, ScaleFollowsRankAlphaAndPatterns) {
  EXPECT_EQ((LoraSettings{.rank = 16, .alpha = 8}).scale(), 0.5F);
  EXPECT_EQ((LoraSettings{.rank = 16, .alpha = 8, .useRslora = true}).scale(), 2.0F);
  // A pattern matches whole dotted parts, so "p" is not the end of "up".
  ASSERT_OK_AND_ASSIGN(const Adapter adapter, open(R"("alpha_pattern": {"p": 9, "u.": 7})"));
  EXPECT_EQ(adapter.modules().at("up").scale, 7.0F);
}

TEST_F(Adapters, TheFirstPatternAsWrittenCounts) {
  ASSERT_OK_AND_ASSIGN(const Adapter adapter, open(R"("alpha_pattern": {"up": 9, ".*p": 7},
                                                      "rank_pattern": {"up": 1, ".*p": 4})"));
  EXPECT_EQ(adapter.modules().at("up").scale, 9.0F);
}

TEST_F(Adapters, TensorsThatPeftWouldIgnoreAreRefused) {
  tensors = {f32Tensor(factorName("h.12.up", kLoraA), {1, 3}),
             f32Tensor(factorName("h.12.up", kLoraB), {2, 1})};
  for (const char *options : {R"("target_modules": ["down", "up"], "layers_to_transform": [0, 12])",
                              R"("target_modules": ".*up|down", "exclude_modules": ["p"])",
                              R"("target_modules": "all-linear", "exclude_modules": "up")",
                              R"("target_modules": ["h.12.up"], "layers_to_transform": 1)"})
    EXPECT_OK(open(options));
  EXPECT_FAILURE(open(R"("target_modules": ["p"])"), "target_modules", "h.12.up");
  EXPECT_FAILURE(open(R"("target_modules": "up")"), "target_modules");
  EXPECT_FAILURE(open(R"("exclude_modules": ["12.up"])"), "exclude_modules");
  EXPECT_FAILURE(open(R"("layers_to_transform": 1)"), "layers_to_transform");
}

TEST_F(Adapters, OptionsAreHonouredOrRefusedByName) {
  EXPECT_OK(open(R"("new_option": null, "use_qalora": false, "target_parameters": [])"));
  EXPECT_FAILURE(open(R"("new_option": 3)"), "adapter_config.json", "\"new_option\" is 3");
  EXPECT_FAILURE(open(R"("layer_replication": [[0, 2]])"), "layer_replication");
  EXPECT_FAILURE(open(R"("init_lora_weights": "pissa")"), "init_lora_weights", "pissa");
  EXPECT_FAILURE(open(R"("task_type": "SEQ_CLS")"), "task_type", "SEQ_CLS");
  EXPECT_FAILURE(open(R"("peft_type": "IA3")"), "peft_type", "IA3");
  EXPECT_FAILURE(open(R"("r": 0)"), "\"r\" is 0", "65536");
  EXPECT_FAILURE(open(R"("lora_alpha": "8")"), "lora_alpha", "number");
  EXPECT_FAILURE(open(R"("lora_alpha": NaN)"), "lora_alpha", "number");
  EXPECT_FAILURE(open(R"("rank_pattern": {"[": 1})"), "pattern");
}

TEST_F(Adapters, TensorsMustAgreeWithTheConfig) {
  EXPECT_FAILURE(open(R"("r": 4)"), "up", "[1, 3]", "rank 4");
  EXPECT_FAILURE(open(R"("use_dora": true)"), "use_dora");
  tensors.push_back(f32Tensor(factorName("up", ".lora_E"), {1}));
  EXPECT_FAILURE(open(), "lora_E");
  tensors.resize(1);
  EXPECT_FAILURE(open(), "up", "lora_B");
}

TEST_F(Adapters, MergingFollowsRowsToTheirPlaces) {
  Weight swapped = wholeWeight("up.weight", {2, 3});
  swapped.pieces[0].rowsPerGroup = 1;
  swapped.pieces.push_back(swapped.pieces[0]);
  swapped.pieces[0].firstRow = swapped.pieces[1].firstSourceRow = 1;
  ASSERT_OK_AND_ASSIGN(const Values values, merged(swapped, f32Tensor("up.weight", {2, 3})));
  EXPECT_THAT(values, ElementsAre(203, 404, 605, 20, 41, 62));
}

TEST_F(Adapters, MergingCoversTheTilesOfALargeTransposedMatrix) {
  constexpr int64_t kOutputs = 700, kInputs = 300;
  tensors = {f32Tensor(factorName("up", kLoraA), {1, kInputs}),
             f32Tensor(factorName("up", kLoraB), {kOutputs, 1})};
  Weight weight = wholeWeight("up.weight", {kOutputs, kInputs});
  weight.pieces[0].storedShape = {kInputs, kOutputs};
  weight.pieces[0].transposed = true;
  ASSERT_OK_AND_ASSIGN(const Values values,
                       merged(weight, f32Tensor("up.weight", {kInputs, kOutputs})));
  for (int64_t output = 0; output < kOutputs; ++output)
    for (int64_t input = 0; input < kInputs; ++input)
      ASSERT_EQ(values[output * kInputs + input], input * kOutputs + output + 2 * output * input);
}

TEST_F(Adapters, MergingRoundsOnce) {
  // Each term alone is less than half of bf16's step above 1.
  tensors = {f32Tensor(factorName("up", kLoraA), {1, 1}, {0.0015F}),
             f32Tensor(factorName("up", kLoraB), {1, 1}, {1})};
  ASSERT_OK_AND_ASSIGN(const Values values, merged(wholeWeight("up.weight", {1, 1}, DataType::BF16),
                                                   f32Tensor("up.weight", {1, 1}, {1.003F})));
  EXPECT_THAT(values, ElementsAre(1 + 0x1p-7F));
}

TEST_F(Adapters, MergingRefusesWhatDoesNotFit) {
  EXPECT_FAILURE(merged(wholeWeight("down.weight", {2, 3}), f32Tensor("down.weight", {2, 3})),
                 "up.lora_A.weight matches nothing");
  EXPECT_FAILURE(merged(wholeWeight("up.weight", {3, 2}), f32Tensor("up.weight", {3, 2})), "[2, 3]",
                 "up.weight is [3, 2]");
  artifact.checkpoint.ties = {{"table.weight", "up.weight"}};
  EXPECT_FAILURE(merged(wholeWeight("table.weight", {2, 3}), f32Tensor("table.weight", {2, 3})),
                 "ties", "llmc merge");
}

TEST_F(Adapters, TrainingStartsFromTheStoredFactors) {
  ASSERT_OK_AND_ASSIGN(const Adapter adapter, open());
  trainFactorsOf("up", 1);
  ASSERT_OK_AND_ASSIGN(const auto source, makeFactorSource(adapter, artifact));
  EXPECT_THAT(valuesOf(artifact.weights[0], *source), ElementsAre(1, 2, 3));
  EXPECT_THAT(valuesOf(artifact.weights[1], *source), ElementsAre(10, 100));
}

TEST_F(Adapters, TrainingSaysWhatToCompileWith) {
  ASSERT_OK_AND_ASSIGN(const Adapter adapter, open());
  const std::string_view advice = "--train lora --lora-rank 1 --lora-targets up";
  EXPECT_FAILURE(makeFactorSource(adapter, artifact), advice);
  trainFactorsOf("up", 4);
  EXPECT_FAILURE(makeFactorSource(adapter, artifact), "artifact has 4", advice);
  trainFactorsOf("down", 1);
  EXPECT_FAILURE(makeFactorSource(adapter, artifact), "does not adapt down", advice);

  ASSERT_OK_AND_ASSIGN(const Adapter uneven, open(R"("alpha_pattern": {"up": 5})"));
  EXPECT_FAILURE(makeFactorSource(uneven, artifact), "alpha_pattern");
}

TEST_F(Adapters, FreshFactorsAreSeededAndChangeNothing) {
  trainFactorsOf("up", 16, 400);
  const Values a = valuesOf(artifact.weights[0], *makeFreshFactorSource(1));
  EXPECT_EQ(a, valuesOf(artifact.weights[0], *makeFreshFactorSource(1)));
  EXPECT_NE(a, valuesOf(artifact.weights[0], *makeFreshFactorSource(2)));
  EXPECT_NEAR(std::ranges::max(a), 0.05, 2e-4);
  EXPECT_NEAR(std::ranges::min(a), -0.05, 2e-4);
  EXPECT_THAT(valuesOf(artifact.weights[1], *makeFreshFactorSource(1)), Each(0));
}

} // namespace
} // namespace llmc::test
