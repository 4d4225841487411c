#include "runtime/artifact/Mesh.h"
#include "test/support/Expect.h"
#include "test/support/SampleArtifact.h"

#include <gmock/gmock.h>

namespace llmc::test {
namespace {

using ::testing::ElementsAre;

Mesh meshOf(std::string_view text) { return *Mesh::parse(text); }

TEST(Mesh, WithoutAxesHasOneRank) {
  EXPECT_EQ(meshOf(""), Mesh());
  EXPECT_EQ(Mesh().ranks(), 1);
  EXPECT_EQ(Mesh().replicas(), 1);
  EXPECT_EQ(Mesh().text(), "");
}

TEST(Mesh, PutsTheBatchAxisFirstAndSplitsAxesIntoPrimes) {
  const Mesh mesh = meshOf(" model = 12, spare=1,batch=5");
  EXPECT_EQ(mesh.text(), "batch=5,model=12,spare=1");
  EXPECT_THAT(mesh.primeAxes(), ElementsAre(MeshAxis{"batch", 5}, MeshAxis{"model", 2},
                                            MeshAxis{"model", 2}, MeshAxis{"model", 3}));
  EXPECT_EQ(mesh.ranks(), 60);
  EXPECT_EQ(mesh.replicas(), 5);
  EXPECT_EQ(mesh.axesNamed("model"), 0b1110);
  EXPECT_EQ(mesh.axesNamed("spare") | mesh.axesNamed("absent"), 0);
  EXPECT_EQ(mesh.describe(mesh.allAxes()), "batch, model");
  EXPECT_EQ(mesh.describe(0b1010), "6 of model");
}

TEST(Mesh, CountsRanksWithTheLastAxisFastest) {
  const Mesh mesh = meshOf("batch=2,model=6");
  int64_t rank = 0;
  for (int64_t replica = 0; replica < 2; ++replica)
    for (int64_t half = 0; half < 2; ++half)
      for (int64_t third = 0; third < 3; ++third, ++rank) {
        EXPECT_EQ(mesh.place(rank, 0b001), replica);
        EXPECT_EQ(mesh.place(rank, 0b110), 3 * half + third);
        EXPECT_EQ(mesh.place(rank, 0b101), 3 * replica + third);
        EXPECT_EQ(mesh.place(rank, mesh.allAxes()), rank);
        EXPECT_EQ(mesh.place(rank, 0), 0);
      }
}

TEST(Mesh, TheLargestHasEveryPrimeAxis) {
  EXPECT_EQ(meshOf("model=65536").primeAxes().size(), kMaxPrimeAxes);
}

TEST(Mesh, RefusesBadText) {
  for (const char *text : {"model", "=2", "2x=2", "model=2,", "model=2,,batch=2", " "})
    EXPECT_FAILURE(Mesh::parse(text), "NAME=SIZE") << text;
  for (const char *size : {"0", "-2", "", "2.5", "two", "65537", "99999999999999999999"})
    EXPECT_FAILURE(Mesh::parse(fmt::format("model={}", size)), size, "1 to 65536");
  EXPECT_FAILURE(Mesh::parse("model=2,model=2"), "model twice");
  EXPECT_FAILURE(Mesh::parse("batch=65536,model=2"), "more than 65536 ranks");
}

/// Weight 2 has a strided share of padded rows and a share of a slice of columns, and two shards.
/// Weight 3 stacks two of four experts.
Artifact shardedArtifact() {
  Artifact artifact = sampleArtifact();
  artifact.mesh = meshOf("batch=2,model=12");
  artifact.layout = "fsdp";
  artifact.checkpoint.config = R"({"hidden_size":4})";
  artifact.collectives = {{1, CollectiveKind::AllGather, 0b0110, 64, "the layout asks"}};
  artifact.weights.push_back({.rows = 6,
                              .columns = 3,
                              .pieces = {{.tensor = "cut",
                                          .storedShape = {23, 18},
                                          .rowsPerGroup = 6,
                                          .rowShare = {0, 24, {{1, 1}, {2, 6}}},
                                          .columnShare = {9, 9, {{3, 1}}}}},
                              .shards = 2});
  Weight stack{.rows = 4, .columns = 5};
  for (int64_t expert = 0; expert < 4; ++expert)
    stack.pieces.push_back({.tensor = fmt::format("expert {}", expert),
                            .storedShape = {2, 5},
                            .firstRow = expert % 2 * 2,
                            .rowsPerGroup = 2,
                            .ownerAxes = 0b0010,
                            .owner = expert / 2});
  artifact.weights.push_back(stack);
  return artifact;
}

TEST(ShardedArtifact, RoundTrips) {
  ASSERT_OK_AND_ASSIGN(const Artifact parsed, parseArtifact(serializeArtifact(shardedArtifact())));
  EXPECT_TRUE(parsed == shardedArtifact());
}

TEST(ShardedArtifact, CountsTheWholeModelsTrainedParameters) {
  Artifact artifact = shardedArtifact();
  artifact.weights[2].role = artifact.weights[3].role = WeightRole::Trained;
  EXPECT_EQ(artifact.trainedParameters(), 23 * 18 + 4 * 2 * 5);
}

class ShardValidation : public ::testing::Test {
protected:
  void refused(std::string_view message) {
    EXPECT_FAILURE(parseArtifact(serializeArtifact(artifact)), "invalid", message);
    artifact = shardedArtifact();
  }
  WeightPiece &cut() { return artifact.weights[2].pieces[0]; }
  WeightPiece &expert(int index) { return artifact.weights[3].pieces[index]; }

  Artifact artifact = shardedArtifact();
};

TEST_F(ShardValidation, Shares) {
  cut().rowShare.first = 23, refused("weight 2: piece 0: the rows' share: the start is 23");
  cut().rowShare.extent = 0, refused("the extent is 0");
  cut().rowShare.extent = 26, refused("the extent 26 does not divide into 12 parts");
  cut().rowShare.cuts.clear(), refused("the cut count is 0");
  cut().rowShare.cuts[0].axis = 4, refused("there is no axis 4");
  cut().rowShare.cuts[0].outer = 0, refused("the outer size is 0");
  cut().rowShare.cuts[1].outer = 3, refused("the outer size 3 is no multiple of the 2 parts");
  cut().rowShare.cuts[1].axis = 1, refused("divided twice");
  cut().rowShare.cuts[1].axis = 0, refused("divided twice");
  cut().firstSourceRow = 1, refused("the last row read is 6; it must be from 0 to 5");
  cut().firstSourceColumn = 1, refused("the first column read is 1");
}

TEST_F(ShardValidation, OwnersAndShards) {
  expert(0).ownerAxes = 0b10000, refused("the set of axes is 16");
  expert(3).ownerAxes = 0b0100, refused("other axes than the first piece's");
  expert(3).owner = 2, refused("the owner is 2");
  expert(3).owner = 0, refused("owner 0: its pieces write 6 rows of 4");
  expert(3).firstRow = 0, refused("owner 1: row 0 is written twice");
  artifact.weights[2].shards = 0, refused("0 shards among 2 replicas");
  artifact.weights[2].shards = 3, refused("3 shards among 2 replicas");
  artifact.weights[2].rows = 5, refused("15 elements do not divide among 2 shards");
}

TEST_F(ShardValidation, CollectiveNotes) {
  artifact.collectives[0].routine = 3, refused("collective 0: there is no routine 3");
  artifact.collectives[0].kind = CollectiveKind{5}, refused("the kind is 5");
  artifact.collectives[0].axes = 16, refused("the set of axes is 16");
  artifact.collectives[0].bytesPerRow = -1, refused("the size is -1");
}

} // namespace
} // namespace llmc::test
