#include "runtime/checkpoint/LoadWeights.h"
#include "runtime/checkpoint/Convert.h"
#include "test/support/Expect.h"
#include "test/support/RecordingDevice.h"
#include "test/support/SafetensorsWriter.h"
#include "test/support/SampleArtifact.h"
#include "test/support/TemporaryFolder.h"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

namespace llmc::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Values = std::vector<float>;
constexpr DataType kTypes[] = {DataType::F32, DataType::BF16, DataType::F16};

TensorToWrite tensorAs(DataType type, std::string name, std::vector<int64_t> shape,
                       const Values &values) {
  std::string data(values.size() * byteSize(type), '\0');
  convertFloats(DataType::F32, values.data(), type, data.data(), std::ssize(values));
  constexpr const char *kSpellings[] = {"F32", "BF16", "F16"};
  return {std::move(name), std::move(shape), kSpellings[static_cast<int>(type)], data};
}

class Loading : public ::testing::Test {
protected:
  /// Returns the weights' values, one weight after another.
  Result<Values> load(const std::vector<Weight> &weights, const WeightSource &source) {
    Artifact artifact = sampleArtifact();
    artifact.weights.insert(artifact.weights.end(), weights.begin(), weights.end());
    LLMC_TRY(validateArtifact(artifact));

    std::vector<std::unique_ptr<Allocation>> memory;
    std::vector<DeviceAddress> addresses;
    for (const Weight &weight : weights) {
      memory.push_back(*device.allocate(weight.bytes()));
      addresses.push_back(memory.back()->address());
    }
    LLMC_TRY(loadWeights(weights, addresses, source, device, options));
    Values values;
    for (size_t index = 0; index < weights.size(); ++index) {
      const int64_t count = weights[index].rows * weights[index].columns;
      values.resize(values.size() + count);
      convertFloats(weights[index].type, reinterpret_cast<void *>(addresses[index]), DataType::F32,
                    &*(values.end() - count), count);
    }
    return values;
  }

  Result<Values> load(const std::vector<Weight> &weights, const std::vector<TensorToWrite> &stored,
                      int misalignment = 0) {
    folder.write("model.safetensors", safetensorsBytes(stored, misalignment));
    LLMC_ASSIGN(const Checkpoint checkpoint, Checkpoint::open(folder.path()));
    const auto warn = [&](const std::string &warning) { warnings.push_back(warning); };
    LLMC_ASSIGN(const auto source, makeCheckpointSource(checkpoint, naming, weights, warn));
    return load(weights, *source);
  }

  Values loaded(const std::vector<Weight> &weights, const std::vector<TensorToWrite> &stored) {
    const Result<Values> values = load(weights, stored);
    EXPECT_OK(values);
    return values.ok() ? *values : Values();
  }

  Values random(const std::vector<Weight> &weights) {
    const Result<Values> values = load(weights, *makeRandomSource());
    EXPECT_OK(values);
    return values.ok() ? *values : Values();
  }

  TemporaryFolder folder;
  RecordingDevice device;
  CheckpointReference naming;
  TransferOptions options;
  std::vector<std::string> warnings;
};

TEST_F(Loading, TransposesASquareMatrix) {
  Weight weight = wholeWeight("w", {2, 2});
  weight.pieces[0].transposed = true;
  EXPECT_THAT(loaded({weight}, {f32Tensor("w", {2, 2})}), ElementsAre(0, 2, 1, 3));
}

TEST_F(Loading, InterleavesTwoVectorsAsColumns) {
  const auto half = [](std::string name, int64_t firstRow) {
    return WeightPiece{.tensor = std::move(name),
                       .storedShape = {3},
                       .transposed = true,
                       .firstRow = firstRow,
                       .rowStride = 2,
                       .rowsPerGroup = 3};
  };
  EXPECT_THAT(loaded({{DataType::F32, 6, 1, {half("gate", 0), half("up", 1)}}},
                     {f32Tensor("gate", {3}), f32Tensor("up", {3}, {7, 8, 9})}),
              ElementsAre(0, 7, 1, 8, 2, 9));
}

/// A weight whose rows are dealt among a few tensors, and the values that its formula gives.
struct RandomRecipe {
  RandomRecipe(std::mt19937 &random, int64_t mostRows, int64_t mostColumns) {
    const auto upTo = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
    const int64_t pieces = upTo(3), groups = upTo(4), rowsPerGroup = upTo(mostRows);
    weight = {kTypes[random() % 3], pieces * groups * rowsPerGroup, upTo(mostColumns)};
    expected.resize(weight.rows * weight.columns);

    // A row's number has three digits: its piece, group and place. Any order of them is a recipe.
    const int64_t sizes[] = {pieces, groups, rowsPerGroup};
    int64_t strides[3], stride = 1;
    std::array order{0, 1, 2};
    std::ranges::shuffle(order, random);
    for (const int digit : order)
      strides[digit] = std::exchange(stride, stride * sizes[digit]);

    for (int64_t index = 0; index < pieces; ++index) {
      WeightPiece piece{fmt::format("t{}", index),
                        {},
                        random() % 2 == 0,
                        upTo(2) - 1,
                        upTo(2) - 1,
                        rowsPerGroup + upTo(2) - 1,
                        index * strides[0],
                        strides[1],
                        strides[2],
                        groups,
                        rowsPerGroup};
      const int64_t rows = piece.firstSourceRow + groups * piece.sourceGroupStride;
      const int64_t columns = piece.firstSourceColumn + weight.columns + upTo(2) - 1;
      piece.storedShape =
          piece.transposed ? std::vector{columns, rows} : std::vector{rows, columns};
      Values values(rows * columns);
      for (float &value : values)
        value = static_cast<float>(random() % 511) - 255; // Exact in every type.
      stored.push_back(tensorAs(kTypes[random() % 3], piece.tensor, piece.storedShape, values));
      applyFormula(piece, values);
      weight.pieces.push_back(piece);
    }
  }

  void applyFormula(const WeightPiece &piece, const Values &values) {
    const int64_t width = piece.storedShape[1];
    for (int64_t g = 0; g < piece.groups; ++g)
      for (int64_t r = 0; r < piece.rowsPerGroup; ++r)
        for (int64_t c = 0; c < weight.columns; ++c) {
          const int64_t row = piece.firstSourceRow + g * piece.sourceGroupStride + r;
          const int64_t column = piece.firstSourceColumn + c;
          expected[(piece.firstRow + g * piece.groupStride + r * piece.rowStride) * weight.columns +
                   c] = values[piece.transposed ? column * width + row : row * width + column];
        }
  }

  Weight weight;
  std::vector<TensorToWrite> stored;
  Values expected;
};

TEST_F(Loading, FollowsTheFormulaForAnyRecipeTypeAlignmentAndBatchSize) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 400; ++trial) {
    const RandomRecipe recipe(random, 5, 9);
    device.hostPointers = trial % 2 == 0;
    options = {.batchBytes = 1 + static_cast<int64_t>(random() % 300)};
    ASSERT_OK_AND_ASSIGN(const Values values, load({recipe.weight}, recipe.stored, trial % 8));
    ASSERT_EQ(values, recipe.expected) << "trial " << trial;
  }
}

TEST_F(Loading, FollowsItAcrossTilesAndThreads) {
  std::mt19937 random(8);
  const std::pair<int64_t, int64_t> kShapes[] = {{600, 500}, {1, 150000}, {6000, 60}};
  for (int trial = 0; trial < 9; ++trial) {
    const RandomRecipe recipe(random, kShapes[trial % 3].first, kShapes[trial % 3].second);
    device.hostPointers = trial % 2 == 0;
    options = {.threads = 3, .batchBytes = 5 << 20};
    ASSERT_TRUE(loaded({recipe.weight}, recipe.stored) == recipe.expected) << "trial " << trial;
  }
}

TEST_F(Loading, StagesThroughTwoBoundedBuffersAndReportsProgress) {
  std::vector<int64_t> reports;
  options = {.batchBytes = 1000, .progress = [&](int64_t done, int64_t total) {
               EXPECT_EQ(total, 4400);
               reports.push_back(done);
             }};
  loaded({wholeWeight("a", {100, 10}), wholeWeight("b", {100})},
         {f32Tensor("a", {100, 10}), f32Tensor("b", {100})});
  EXPECT_THAT(device.record->pinnedAllocations, ElementsAre(1000, 1000));
  EXPECT_EQ(device.record->uploadedBytes, 4400);
  EXPECT_THAT(reports, ElementsAre(1000, 2000, 3000, 4000, 4400));
}

TEST_F(Loading, StagesNothingInPlace) {
  device.hostPointers = true;
  EXPECT_THAT(loaded({wholeWeight("a", {2})}, {f32Tensor("a", {2})}), ElementsAre(0, 1));
  EXPECT_TRUE(device.record->pinnedAllocations.empty());
}

TEST_F(Loading, AFileThatShrinksMeanwhileFailsWithNothingQueued) {
  const auto path =
      folder.write("model.safetensors", safetensorsBytes({f32Tensor("a", {100, 10})}));
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, Checkpoint::open(path));
  const std::vector weights{wholeWeight("a", {100, 10})};
  ASSERT_OK_AND_ASSIGN(const auto source, makeCheckpointSource(checkpoint, naming, weights, {}));
  std::filesystem::resize_file(path, 3000);
  options.batchBytes = 1000;
  EXPECT_FAILURE(load(weights, *source), "model.safetensors", "cut off");
  EXPECT_EQ(device.queued(), 0);
}

TEST_F(Loading, NamesMayHaveOrLackThePrefix) {
  naming.optionalPrefix = "transformer.";
  EXPECT_THAT(loaded({wholeWeight("transformer.a", {1}), wholeWeight("b", {1})},
                     {f32Tensor("a", {1}, {3}), f32Tensor("transformer.b", {1}, {4})}),
              ElementsAre(3, 4));
  EXPECT_TRUE(warnings.empty());
}

TEST_F(Loading, IgnoresSuffixesByWholeParts) {
  naming.ignoredSuffixes = {"attn.bias", "rotary_emb.inv_freq"};
  loaded({wholeWeight("a", {1})},
         {f32Tensor("a", {1}), rawTensor<uint8_t>("h.0.attn.bias", {1}, "BOOL", {1}),
          f32Tensor("rotary_emb.inv_freq", {1}), f32Tensor("h.0.attn.c_attn.bias", {1})});
  EXPECT_THAT(warnings, ElementsAre(::testing::EndsWith("does not use: h.0.attn.c_attn.bias")));
}

TEST_F(Loading, ReportsLeftoversOnce) {
  std::vector<TensorToWrite> stored;
  for (const char name : std::string("abcdefg"))
    stored.push_back(f32Tensor({name}, {1}));
  loaded({wholeWeight("a", {1})}, stored);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("b, c, d, e and 2 more")));
}

TEST_F(Loading, ATiedTensorMayBeStoredUnderEitherNameOrBoth) {
  naming.ties = {{"table", "head"}};
  const std::vector weights{wholeWeight("table", {2})};
  const Values values = {1.001F, 2};
  const TensorToWrite table = f32Tensor("table", {2}, values),
                      head = f32Tensor("head", {2}, values);
  EXPECT_EQ(loaded(weights, {table}), values);
  EXPECT_EQ(loaded(weights, {head}), values);
  EXPECT_EQ(loaded(weights, {table, head}), values);
  EXPECT_EQ(loaded(weights, {table, tensorAs(DataType::BF16, "head", {2}, values)}), values);
  EXPECT_TRUE(warnings.empty());
}

TEST_F(Loading, SaysWhenTiedTensorsDiffer) {
  naming.ties = {{"table", "head"}};
  TensorToWrite head = f32Tensor("head", {70000});
  head.data[head.data.size() - 4] ^= 1;
  EXPECT_FAILURE(load({wholeWeight("table", {70000})}, {f32Tensor("table", {70000}), head}),
                 "table and head differ", "tie_word_embeddings");
}

TEST_F(Loading, ChecksEveryNameShapeAndTypeBeforeAnyDataMoves) {
  const std::vector weights{wholeWeight("a", {1}), wholeWeight("b", {2, 3}), wholeWeight("c", {1})};
  const TensorToWrite a = f32Tensor("a", {1}), b = f32Tensor("b", {2, 3});
  EXPECT_FAILURE(load(weights, {a}), "has no tensor b", "2 of the model's 3");
  EXPECT_FAILURE(load(weights, {a, f32Tensor("b", {3, 2})}), "model.safetensors",
                 "b is [3, 2], but the model needs [2, 3]");
  EXPECT_FAILURE(load(weights, {a, b, rawTensor<double>("c", {1}, "F64", {1})}), "c", "F64");
  EXPECT_EQ(device.record->uploadedBytes, 0);
}

TEST_F(Loading, RandomValuesDependOnNameAndPlaceAlone) {
  const Values whole = random({wholeWeight("w", {6, 11})});
  EXPECT_NE(whole, random({wholeWeight("x", {6, 11})}));

  // Rows 2 to 5 and columns 3 to 9, interleaved with another tensor, in batches of one row.
  WeightPiece piece{.tensor = "w",
                    .storedShape = {6, 11},
                    .firstSourceColumn = 3,
                    .firstSourceRow = 2,
                    .rowStride = 2,
                    .rowsPerGroup = 4};
  const WeightPiece other{"v", {4, 7}, false, 0, 0, 0, 1, 0, 2, 1, 4};
  options.batchBytes = 1;
  const Values fused = random({{DataType::F32, 8, 7, {piece, other}}});
  for (int row = 0; row < 4; ++row)
    for (int column = 0; column < 7; ++column)
      ASSERT_EQ(fused[2 * row * 7 + column], whole[(row + 2) * 11 + column + 3]);

  const Values narrow = random({wholeWeight("w", {6, 11}, DataType::BF16)});
  for (size_t index = 0; index < whole.size(); ++index)
    ASSERT_NEAR(narrow[index], whole[index], std::abs(whole[index]) / 256);
}

TEST_F(Loading, RandomMatricesKeepActivationsInScaleAndHoldNoZero) {
  constexpr int64_t kRows = 4, kColumns = 100000;
  const Values values = random({wholeWeight("w", {kRows, kColumns}, DataType::F16)});
  EXPECT_EQ(std::ranges::count(values, 0.0F), 0);
  for (int64_t left = 0; left < kRows; ++left)
    for (int64_t right = 0; right < kRows; ++right) {
      const float *row = &values[left * kColumns];
      // Five standard deviations of a product of independent rows.
      EXPECT_NEAR(std::inner_product(row, row + kColumns, &values[right * kColumns], 0.0),
                  left == right, 5 / std::sqrt(kColumns));
    }
}

TEST_F(Loading, RandomVectorsSuitGains) {
  const auto [least, most] = std::ranges::minmax(random({wholeWeight("gain", {1000})}));
  EXPECT_NEAR(least, 0.9, 0.005);
  EXPECT_NEAR(most, 1.1, 0.005);
}

TEST_F(Loading, RandomBiasesAreSmallButNotZero) {
  const Values values = random({wholeWeight("up.bias", {50000}, DataType::F16)});
  EXPECT_NEAR(std::ranges::min(values), -0.02, 0.001);
  EXPECT_NEAR(std::ranges::max(values), 0.02, 0.001);
  EXPECT_EQ(std::ranges::count(values, 0.0F), 0);
}

} // namespace
} // namespace llmc::test
