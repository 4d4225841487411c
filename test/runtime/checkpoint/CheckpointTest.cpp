#include "runtime/checkpoint/Checkpoint.h"
#include "test/support/Expect.h"
#include "test/support/SafetensorsWriter.h"
#include "test/support/TemporaryFolder.h"

#include <sys/stat.h>

namespace llmc::test {
namespace {
namespace fs = std::filesystem;

class CheckpointFiles : public ::testing::Test {
protected:
  Result<Checkpoint> open() { return Checkpoint::open(folder.path()); }
  Result<Checkpoint> openFile(std::string_view bytes) {
    folder.write("model.safetensors", bytes);
    return open();
  }
  Result<Checkpoint> openEntry(std::string_view entry) {
    return openFile(safetensorsWithHeader(fmt::format(R"({{"x":{}}})", entry), "12345678"));
  }
  void save(const fs::path &name, const std::vector<TensorToWrite> &tensors) {
    folder.write(name, safetensorsBytes(tensors));
  }
  void saveShards() {
    save("model-00001-of-00002.safetensors", {f32Tensor("a", {1}, {1}), f32Tensor("b", {1}, {-1})});
    save("model-00002-of-00002.safetensors", {f32Tensor("b", {1}, {2})});
    folder.write("model.safetensors.index.json",
                 "\xef\xbb\xbf{\"weight_map\": {\r\n\"a\": \"model-00001-of-00002.safetensors\","
                 "\r\n\"b\": \"model-00002-of-00002.safetensors\"}}\r\n");
  }
  static float firstValue(const Checkpoint &checkpoint, std::string_view name) {
    float value = 0;
    EXPECT_OK(checkpoint.find(name)->read(0, sizeof value, &value));
    return value;
  }

  TemporaryFolder folder;
};

TEST_F(CheckpointFiles, ListsNamesShapesAndTypes) {
  save("model.safetensors", {rawTensor<uint16_t>("b", {2, 1}, "BF16", {1, 2}), f32Tensor("a", {}),
                             rawTensor<uint8_t>("mask", {3}, "BOOL", {1, 0, 1})});
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, open());
  ASSERT_EQ(checkpoint.tensors().size(), 3);
  EXPECT_EQ(checkpoint.tensors()[0].name, "a");
  EXPECT_EQ(checkpoint.find("b")->shape, (std::vector<int64_t>{2, 1}));
  EXPECT_EQ(checkpoint.find("b")->type, DataType::BF16);
  EXPECT_EQ(checkpoint.find("mask")->type, std::nullopt);
  EXPECT_EQ(checkpoint.find("c"), nullptr);
  EXPECT_EQ(checkpoint.folder(), folder.path());
}

TEST_F(CheckpointFiles, OpensAFileOfAnyNameOrItsFolder) {
  save("consolidated.safetensors", {f32Tensor("a", {1})});
  folder.write("._consolidated.safetensors", "left by macOS");
  EXPECT_OK(open());
  ASSERT_OK_AND_ASSIGN(const Checkpoint byName,
                       Checkpoint::open(folder / "consolidated.safetensors"));
  EXPECT_EQ(byName.folder(), folder.path());
}

TEST_F(CheckpointFiles, TheIndexDecidesOverStrayFilesAndTheSingleFileOverIt) {
  saveShards();
  folder.write("consolidated.safetensors", "never opened");
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, open());
  EXPECT_EQ(checkpoint.tensors().size(), 2);
  EXPECT_EQ(firstValue(checkpoint, "a"), 1);
  EXPECT_EQ(firstValue(checkpoint, "b"), 2);

  save("model.safetensors", {f32Tensor("a", {1}, {-1})});
  ASSERT_OK_AND_ASSIGN(const Checkpoint single, open());
  EXPECT_EQ(single.tensors().size(), 1);
  EXPECT_EQ(firstValue(single, "a"), -1);
}

TEST_F(CheckpointFiles, FindsExpertsInFusedTensorsUnderEitherFamilysNames) {
  const auto fused = f32Tensor("0.mlp.experts.gate_up_proj", {2, 2, 1}, {1, 2, 3, 4});
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, openFile(safetensorsBytes({fused})));
  for (const char *name :
       {"0.mlp.experts.1.gate_proj.weight", "model.0.block_sparse_moe.experts.1.w1.weight"})
    EXPECT_EQ(*checkpoint.find(name, "model.")->readFloats(), std::vector{3.0F});
  EXPECT_EQ(*checkpoint.find("0.mlp.experts.0.up_proj.weight", "")->readFloats(),
            std::vector{2.0F});
  EXPECT_EQ(checkpoint.find("0.mlp.experts.2.up_proj.weight", ""), nullptr);

  const auto twin = f32Tensor("0.block_sparse_moe.experts.1.w3.weight", {1, 1});
  EXPECT_FAILURE(openFile(safetensorsBytes({fused, twin})), "twice", "w3", "gate_up_proj");
}

TEST_F(CheckpointFiles, AnIndexLeftBehindByDeletedShardsIsIgnored) {
  saveShards();
  fs::remove(folder / "model-00001-of-00002.safetensors");
  fs::remove(folder / "model-00002-of-00002.safetensors");
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint,
                       openFile(safetensorsBytes({f32Tensor("a", {1}, {7})})));
  EXPECT_EQ(firstValue(checkpoint, "a"), 7);
}

TEST_F(CheckpointFiles, NamesWhatIsMissingFromShards) {
  saveShards();
  save("model-00002-of-00002.safetensors", {f32Tensor("c", {1})});
  EXPECT_FAILURE(open(), "model-00002-of-00002.safetensors has no tensor b");
  fs::remove(folder / "model-00002-of-00002.safetensors");
  EXPECT_FAILURE(open(), "model-00002-of-00002.safetensors is missing");
  fs::remove(folder / "model.safetensors.index.json");
  EXPECT_FAILURE(open(), "no model.safetensors.index.json");
}

TEST_F(CheckpointFiles, RefusesABadIndex) {
  const auto withIndex = [&](std::string_view text) {
    folder.write("model.safetensors.index.json", text);
    return open();
  };
  EXPECT_FAILURE(withIndex("[]"), "index.json", "weight_map");
  EXPECT_FAILURE(withIndex("{\"weight_map\": {"), "index.json", "invalid JSON");
  EXPECT_FAILURE(withIndex(R"({"weight_map": {"a": 3}})"), "no file of its folder");
  EXPECT_FAILURE(withIndex(R"({"weight_map": {"a": "../x.safetensors"}})"), "../x.safetensors");
}

TEST_F(CheckpointFiles, FollowsTheLinksOfAHubCache) {
  save("blobs/0123abcd", {f32Tensor("a", {1}, {5})});
  fs::create_directories(folder / "snapshots/main");
  fs::create_symlink("../../blobs/0123abcd", folder / "snapshots/main/model.safetensors");
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, Checkpoint::open(folder / "snapshots/main"));
  EXPECT_EQ(firstValue(checkpoint, "a"), 5);
  EXPECT_EQ(checkpoint.folder(), folder / "snapshots/main");
  fs::remove(folder / "blobs/0123abcd");
  EXPECT_FAILURE(Checkpoint::open(folder / "snapshots/main"), "link to a missing file");
}

TEST_F(CheckpointFiles, SaysThatAFileIsCutOffWhereverItEnds) {
  const std::string whole = safetensorsBytes({f32Tensor("a", {3}), f32Tensor("b", {2, 2})});
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_FAILURE(openFile(whole.substr(0, size)), "model.safetensors", "cut off") << size;
}

TEST_F(CheckpointFiles, SaysWhatAnotherKindOfFileIs) {
  EXPECT_FAILURE(openFile("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"),
                 "model.safetensors", "LFS", "git lfs pull");
  EXPECT_FAILURE(openFile("GGUF\x03 and so on"), "GGUF");
  EXPECT_FAILURE(openFile("PK\x03\x04 and so on"), "PyTorch pickle", "save_pretrained");
  EXPECT_FAILURE(openFile("<!DOCTYPE html>"), "web page");
  EXPECT_FAILURE(openFile("some other text"), "not a safetensors file");
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_FAILURE(Checkpoint::open(folder / "pipe"), "not a regular file");
}

TEST_F(CheckpointFiles, AHeaderLengthThatLooksLikeAPickleIsStillAHeader) {
  EXPECT_OK(openFile(safetensorsWithHeader("{}" + std::string(0x0280 - 2, ' '), "")));
}

TEST_F(CheckpointFiles, SaysWhatAFolderHoldsInstead) {
  folder.write("config.json", "{}");
  folder.write("training_args.bin", "");
  EXPECT_FALSE(Checkpoint::isIn(folder.path()));
  EXPECT_FAILURE(open(), "has no model.safetensors");
  folder.write("model.safetensors.incomplete", "");
  EXPECT_FAILURE(open(), "unfinished download");
  folder.write("mmproj-f16.gguf", "");
  EXPECT_FAILURE(open(), "mmproj-f16.gguf", "no language model");
  folder.write("pytorch_model.bin", "");
  EXPECT_FAILURE(open(), "pytorch_model.bin", "save_pretrained");
  EXPECT_TRUE(Checkpoint::isIn(folder.path()));
  save("adapter_model.safetensors", {});
  EXPECT_FAILURE(open(), "adapter");
  EXPECT_FAILURE(Checkpoint::open(folder / "absent"), "absent", "No such file");
}

TEST_F(CheckpointFiles, RefusesQuantisedWeights) {
  EXPECT_FAILURE(openFile(safetensorsBytes({rawTensor<int32_t>("q.qweight", {1}, "I32", {0})})),
                 "quantised", "q.qweight", "config.json");
  EXPECT_FAILURE(openFile(safetensorsBytes({rawTensor<uint8_t>("q.weight", {1}, "F8_E4M3", {0})})),
                 "quantised", "F8_E4M3");
}

TEST_F(CheckpointFiles, HoldsTheHeaderToItsLimits) {
  EXPECT_FAILURE(openFile(std::string("\0\0\0\0\0\1\0\0{}", 10)), "1099511627776", "33554432");
  EXPECT_FAILURE(openEntry(std::string(100, '[')), "nested", "64");
  EXPECT_FAILURE(openEntry(R"({"dtype":"F32","shape":[1,1,1,1,1,1,1,1,2],"data_offsets":[0,8]})"),
                 "9 entries", "limit is 8");
  EXPECT_FAILURE(
      openEntry(R"({"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]})"),
      "too large");
}

TEST_F(CheckpointFiles, RefusesADamagedHeader) {
  EXPECT_OK(openEntry(R"({"dtype":"F32","shape":[2],"data_offsets":[0,8]})"));
  EXPECT_FAILURE(openEntry("7"), "tensor x", "dtype");
  EXPECT_FAILURE(openEntry(R"({"dtype":"F32","shape":[-2],"data_offsets":[0,8]})"), "no size");
  EXPECT_FAILURE(openEntry(R"({"dtype":"F32","shape":[2],"data_offsets":[8,0]})"), "no range");
  EXPECT_FAILURE(openEntry(R"({"dtype":"F32","shape":[3],"data_offsets":[0,8]})"), "12 bytes");
  EXPECT_FAILURE(openEntry(R"({"dtype":"F32","shape":[2],"data_offsets":[0,8]},
                           "y":{"dtype":"F32","shape":[1],"data_offsets":[4,8]})"),
                 "overlaps");
}

} // namespace
} // namespace llmc::test
