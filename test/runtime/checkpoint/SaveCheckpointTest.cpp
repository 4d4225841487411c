#include "runtime/checkpoint/SaveCheckpoint.h"
#include "runtime/base/Files.h"
#include "runtime/checkpoint/StagedFolder.h"
#include "test/support/Expect.h"
#include "test/support/RecordingDevice.h"
#include "test/support/SafetensorsWriter.h"
#include "test/support/SampleArtifact.h"
#include "test/support/TemporaryFolder.h"

#include <gmock/gmock.h>

#include <csignal>
#include <numeric>
#include <sys/resource.h>

namespace llmc::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Values = std::vector<float>;

class Saving : public ::testing::Test {
protected:
  /// Its master holds 0, 1, 2 and so on.
  Weight &add(const std::string &name, const std::vector<int64_t> &shape,
              WeightRole role = WeightRole::Trained) {
    Weight &weight = artifact.weights.emplace_back(wholeWeight(name, shape));
    weight.role = role;
    Values &master = masters.emplace_back(weight.rows * weight.columns);
    std::iota(master.begin(), master.end(), 0.0F);
    return weight;
  }

  TrainedModel model(fs::path baseFolder = {}) {
    return {{artifact, device,
             [&](const BufferRef &array) {
               return reinterpret_cast<DeviceAddress>(masters[array.index].data());
             }},
            std::move(baseFolder),
            [&](const std::string &text) { warnings.push_back(text); }};
  }

  Result<Checkpoint> save(const fs::path &baseFolder = {}) {
    LLMC_TRY(saveCheckpoint(model(baseFolder), output.path()));
    return Checkpoint::open(output.path());
  }

  Artifact artifact;
  std::vector<Values> masters;
  RecordingDevice device;
  TemporaryFolder base, output;
  std::vector<std::string> warnings;
};

TEST_F(Saving, RunsTheRecipeBackwards) {
  WeightPiece &turned = add("turned", {2, 3}).pieces[0];
  turned.storedShape = {3, 2};
  turned.transposed = true;
  Weight &stack = add("first", {2, 2});
  stack.pieces[0].storedShape = {1, 2};
  stack.pieces[0].rowsPerGroup = 1;
  stack.pieces.push_back(stack.pieces[0]);
  stack.pieces[1].tensor = "second";
  stack.pieces[1].firstRow = 1;
  add("merged for serving", {2, 2}, WeightRole::Frozen);
  add("longer than a window", {3000, 1000});

  ASSERT_OK_AND_ASSIGN(const Checkpoint saved, save());
  ASSERT_EQ(saved.tensors().size(), 4);
  EXPECT_THAT(saved.find("turned")->shape, ElementsAre(3, 2));
  EXPECT_THAT(*saved.find("turned")->readFloats(), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(*saved.find("first")->readFloats(), ElementsAre(0, 1));
  EXPECT_THAT(*saved.find("second")->readFloats(), ElementsAre(2, 3));
  EXPECT_TRUE(*saved.find("longer than a window")->readFloats() == masters.back());
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("no config.json")));
}

TEST_F(Saving, KeepsTheBasesNamesTypeAndFiles) {
  base.write("model.safetensors",
             safetensorsBytes({rawTensor("table", {2}, "F16", std::vector<uint16_t>(2))}));
  base.write("config.json", R"({"torch_dtype": "float16"})");
  base.write("tokenizer.json", "as it was");
  artifact.checkpoint = {.optionalPrefix = "model.", .ties = {{"model.table", "head"}}};
  artifact.dataType = DataType::BF16;
  add("model.table", {2});

  ASSERT_OK_AND_ASSIGN(const Checkpoint saved, save(base.path()));
  ASSERT_EQ(saved.tensors().size(), 1);
  EXPECT_EQ(saved.tensors()[0].name, "table");
  EXPECT_EQ(saved.tensors()[0].typeName, "F16");
  EXPECT_THAT(*saved.tensors()[0].readFloats(), ElementsAre(0, 1));
  EXPECT_EQ(*readFile(output / "tokenizer.json", 100), "as it was");
  EXPECT_THAT(warnings, ElementsAre());

  artifact.dataType = DataType::F32;
  ASSERT_OK_AND_ASSIGN(const Checkpoint wide, save(base.path()));
  EXPECT_EQ(wide.tensors()[0].typeName, "F32");
  EXPECT_THAT(*readFile(output / "config.json", 100), HasSubstr(R"("torch_dtype": "float32")"));
}

TEST_F(Saving, RefusesAValueThatTheTypeCannotHold) {
  base.write("model.safetensors",
             safetensorsBytes({rawTensor("table", {2}, "F16", std::vector<uint16_t>(2))}));
  artifact.dataType = DataType::BF16;
  add("table", {2});
  masters[0][1] = 70000;
  EXPECT_FAILURE(save(base.path()), "table", "70000", "f16", "--dtype f32");
}

TEST_F(Saving, TakesTheArtifactsConfigIfTheBaseHasNone) {
  artifact.checkpoint.config = R"({"dtype":"float16","n_layer":3})";
  add("table", {2});
  ASSERT_OK(save(base.path()));
  EXPECT_EQ(*readFile(output / "config.json", 100),
            "{\n  \"dtype\": \"float32\",\n  \"n_layer\": 3\n}\n");
  EXPECT_THAT(warnings, ElementsAre());
}

TEST_F(Saving, AnAdapterReadsBack) {
  add("up.weight", {2, 3}, WeightRole::Frozen).pieces[0].transposed = true;
  add("base_model.model.up.lora_A.weight", {4, 3}, WeightRole::Adapter);
  add("base_model.model.up.lora_B.weight", {2, 4}, WeightRole::Adapter);
  artifact.training = {.kind = TrainingKind::Lora, .loraRank = 4, .loraTargets = {"up"}};
  const fs::path snapshot = base.write("models--owner--a-b/snapshots/1/config.json", "{}");
  ASSERT_OK(saveAdapter(model(snapshot.parent_path()), {.rank = 4, .alpha = 5, .useRslora = true},
                        output.path()));

  ASSERT_OK_AND_ASSIGN(const Adapter adapter, Adapter::open(output.path()));
  EXPECT_TRUE(adapter.config().fanInFanOut);
  EXPECT_EQ(adapter.modules().at("up").scale, 2.5F);
  EXPECT_EQ(*adapter.modules().at("up").b->readFloats(), masters[2]);
  EXPECT_THAT(*readFile(output / kAdapterConfigFile, 1000), HasSubstr(R"("owner/a-b")"));
}

TEST_F(Saving, AWriterCrossesTensorsAndTypes) {
  const Values values = {1, 2, 3, 4, 5};
  ASSERT_OK_AND_ASSIGN(const auto writer,
                       SafetensorsWriter::create(output / "state.safetensors",
                                                 {{"z", {2}, DataType::BF16}, {"a", {3}}}));
  ASSERT_OK(writer->append(values.data(), 5));
  ASSERT_OK(writer->finish());
  ASSERT_OK_AND_ASSIGN(const Checkpoint saved, Checkpoint::open(output.path()));
  EXPECT_THAT(*saved.find("z")->readFloats(), ElementsAre(1, 2));
  EXPECT_THAT(*saved.find("a")->readFloats(), ElementsAre(3, 4, 5));
}

TEST_F(Saving, AFileWithNoRoomIsRefusedAndRemoved) {
  add("table", {100, 100});
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const Status status = saveCheckpoint(model(), output.path());
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_FAILURE(status, "cannot write", "model.safetensors", "too large");
  EXPECT_TRUE(fs::is_empty(output.path()));
}

TEST_F(Saving, AStagedFolderAppearsWholeOrNotAtAll) {
  output.write("tuned/old", "");
  for (const bool commits : {false, true}) {
    {
      ASSERT_OK_AND_ASSIGN(const auto staged, StagedFolder::create(output / "tuned/"));
      ASSERT_OK(writeFileAtomically(staged->path() / "new", ""));
      EXPECT_OK(commits ? staged->commit() : Status());
    }
    EXPECT_EQ(fs::exists(output / "tuned/new"), commits);
    EXPECT_EQ(fs::exists(output / "tuned/old"), !commits);
    EXPECT_EQ(std::distance(fs::directory_iterator(output.path()), {}), 1);
  }
}

} // namespace
} // namespace llmc::test
