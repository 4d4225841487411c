#include "kernels/cpu/plan/CpuPlans.h"
#include "runtime/artifact/Envelope.h"
#include "runtime/artifact/MemoryPlan.h"
#include "test/support/Expect.h"
#include "test/support/SampleArtifact.h"
#include "test/support/TemporaryFolder.h"

#include <random>

namespace llmc::test {
namespace {

using Space = BufferRef::Space;

/// The sample, with the fields that it leaves at their defaults set too.
Artifact everyField() {
  Artifact artifact = sampleArtifact();
  artifact.target = Target::Cpu;
  artifact.randomWeights = true;
  artifact.weights.push_back({DataType::F16,
                              8,
                              3,
                              {{"a", {5, 9}, true, 2, 1, 3, 0, 4, 2, 2, 2},
                               {"b", {2, 2, 3}, false, 0, 0, 2, 1, 4, 2, 2, 2}}});
  artifact.routines.push_back(
      {"host",
       {{.launches = {{.name = "add",
                       .grid = {Extent{{}, 5}, Extent::constant(2), Extent::constant(3)},
                       .arguments = {Argument::address("epilogue")}}}}}});
  artifact.stateGroups.insert(artifact.stateGroups.end(),
                              {{StateKind::Windowed, 20}, {StateKind::PerSequence}});
  artifact.states.push_back({2, DataType::F32, 64});
  artifact.stepArrays.push_back({StepRole::NextPages, 2});
  artifact.flags = {"--max-batch=4"};
  artifact.triple = "x86_64-unknown-linux-gnu";
  artifact.routines.push_back(planOnCpu(RoutingProblem{.maxRows = 1, .experts = 4, .chosen = 2}));
  artifact.routines.back().problem = "routing experts=4 chosen=2";
  artifact.routines.back().problemOperands = {0, 1, 2};
  artifact.routineCosts.assign(artifact.routines.size(), {1, 2, 3, 4, 5, 6, 7, 9, 8});
  Program score = artifact.programs.front();
  score.phase = Phase::Score;
  score.hostArenaBytes = 512;
  score.commands = {{.kind = Command::Kind::HostTask, .routine = 3, .rows = RowKind::One},
                    {.kind = Command::Kind::Copy,
                     .stream = 1,
                     .operands = {{Space::HostArena, 256}, {Space::Arena, 0}},
                     .bytes = 200},
                    {.kind = Command::Kind::Record, .stream = 1, .event = 5},
                    {.kind = Command::Kind::Wait, .event = 5}};
  artifact.programs.push_back(score);
  return artifact;
}

TEST(ArtifactFile, RoundTripsEveryField) {
  ASSERT_OK_AND_ASSIGN(const Artifact parsed, parseArtifact(serializeArtifact(everyField())));
  EXPECT_TRUE(parsed == everyField());
  EXPECT_EQ(serializeArtifact(parsed), serializeArtifact(everyField()));
}

TEST(ArtifactFile, KeepsAProblemAndNotItsLaunches) {
  Artifact artifact = everyField();
  artifact.routines[4].variants[0].launches[0].name = "a kernel that has since gone";
  artifact.routines[4].scratchBytes += 64;
  EXPECT_EQ(serializeArtifact(artifact), serializeArtifact(everyField()));
}

TEST(ArtifactFile, ParsesFromAnUnalignedAddress) {
  const std::string shifted = " " + serializeArtifact(everyField());
  EXPECT_OK(parseArtifact(std::string_view(shifted).substr(1)));
}

TEST(ArtifactFile, StoresCodeUncompressed) {
  const Artifact artifact = sampleArtifact();
  EXPECT_NE(serializeArtifact(artifact).find(artifact.modules[0].binary), std::string::npos);
}

TEST(ArtifactFile, GrowsByFewBytesACommand) {
  const size_t growth =
      serializeArtifact(sampleArtifact(102)).size() - serializeArtifact(sampleArtifact(2)).size();
  EXPECT_LT(growth / (100 * 2), 64);
}

TEST(ArtifactFile, RefusesEveryCut) {
  const std::string whole = serializeArtifact(sampleArtifact());
  EXPECT_FAILURE(parseArtifact(""), "empty");
  for (size_t size = 1; size < whole.size(); ++size)
    EXPECT_FAILURE(parseArtifact(whole.substr(0, size)), "cut off") << size;
}

TEST(ArtifactFile, RefusesAFlippedBitInAnyByte) {
  const std::string whole = serializeArtifact(sampleArtifact());
  for (size_t place = 0; place < whole.size(); ++place) {
    std::string damaged = whole;
    damaged[place] ^= 1 << place % 8;
    EXPECT_FAILURE(parseArtifact(damaged), place < kEnvelopeHeaderBytes ? "artifact" : "damaged")
        << place;
  }
  EXPECT_FAILURE(parseArtifact(whole + "\n"), "damaged");
}

TEST(ArtifactFile, NamesTheFileAndTheCause) {
  const TemporaryFolder folder;
  const auto read = [&](std::string_view bytes) {
    return readArtifact(folder.write("model.llmc", bytes));
  };
  std::string bytes = serializeArtifact(sampleArtifact());
  EXPECT_OK(read(bytes));
  bytes[8] = 9;
  EXPECT_FAILURE(read(bytes), "model.llmc", "version 9", "newer than the 2");
  EXPECT_FAILURE(read("module {\n}\n"), "model.llmc", "not an llmc artifact");
  EXPECT_FAILURE(read("version https://git-lfs.github.com/spec/v1\n"), "model.llmc", "LFS");
  EXPECT_FAILURE(read(sealEnvelope({.bytes = "not a FlatBuffer"})), "model.llmc", "malformed");
  EXPECT_FAILURE(read(sealEnvelope({})), "model.llmc", "malformed");
  EXPECT_FAILURE(readArtifact(folder / "absent.llmc"), "absent.llmc", "No such file");
  EXPECT_FAILURE(readArtifact(folder.path()), "is a folder");
  std::filesystem::resize_file(folder / "model.llmc", uint64_t{1} << 30);
  EXPECT_FAILURE(readArtifact(folder / "model.llmc"), "not an llmc artifact", "1073741824");
}

TEST(ArtifactFile, RefusesASmallFileThatUnfoldsIntoAVastOne) {
  Artifact artifact = sampleArtifact();
  artifact.fusions.assign(500, {.detail = std::string(20000, 'x')});
  EXPECT_FAILURE(parseArtifact(serializeArtifact(artifact)), "far more");
}

TEST(ArtifactFile, SurvivesDamageBehindARepairedChecksum) {
  const std::string file = serializeArtifact(everyField());
  ASSERT_OK_AND_ASSIGN(const Payload payload, openEnvelope(file));
  std::mt19937 random(1);
  int accepted = 0, refused = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    std::string damaged(payload.bytes);
    for (int edit = 0; edit <= trial % 3; ++edit)
      damaged[random() % damaged.size()] = static_cast<char>(random() % 2 ? random() : 0);
    const Result<Artifact> parsed = parseArtifact(sealEnvelope({.bytes = damaged}));
    ++(parsed.ok() ? accepted : refused);
    if (parsed.ok()) {
      const MemoryPlan plan(*parsed);
      ASSERT_GT(plan.deviceBytes(plan.leastCachePages), 0);
    }
  }
  EXPECT_GT(accepted, 1000);
  EXPECT_GT(refused, 1000);
}

/// Edits one thing in a valid artifact, and expects its file to be refused with `message`.
class Validation : public ::testing::Test {
protected:
  void refused(std::string_view message) {
    EXPECT_FAILURE(parseArtifact(serializeArtifact(artifact)), "invalid", message);
    artifact = everyField();
  }
  WeightPiece &piece() { return artifact.weights[2].pieces[0]; }
  Launch &launch() { return artifact.routines[1].variants[2].launches[0]; }
  Program &decode() { return artifact.programs[1]; }
  Command &matmul() { return decode().commands[1]; }
  Command &other(int index) { return artifact.programs[2].commands[index]; }

  Artifact artifact = everyField();
};

TEST_F(Validation, ModelSizesAndEnums) {
  artifact.target = Target{2}, refused("the target is 2");
  artifact.dataType = DataType::I32, refused("the data type is 3");
  artifact.vocabulary = 0, refused("the vocabulary is 0; it must be from 1 to 16777216");
  artifact.maxBatch = 65537, refused("batch is 65537; it must be from 1 to 65536");
  artifact.maxSequenceLength = kUnbounded, refused("the greatest length");
}

TEST_F(Validation, StatesAndStepArrays) {
  artifact.states[1].pageBytes = 0, refused("state 1: the page size is 0");
  artifact.states[0].pageBytes = int64_t{1} << 34, refused("state 1");
  artifact.states[0].group = 3, refused("state 0: there is no group 3");
  artifact.stateGroups[0].kind = StateKind{3}, refused("state group 0: the kind is 3");
  artifact.stateGroups[0].window = 5, refused("state group 0: the window is 5");
  artifact.stateGroups[1].window = 0, refused("state group 1: the window is 0");
  artifact.stepArrays.back().group = 3, refused("there is no group 3");
  artifact.stepArrays.front().group = 1, refused("step array 0: the group is 1");
  artifact.stepArrays.back() = artifact.stepArrays.front(), refused("an earlier one is the same");
  artifact.stepArrays.front().role = StepRole::LastRows, refused("no step array tokens");
  artifact.target = Target::Cuda, artifact.samplingSettingsBytes += 8,
  refused("sampler's settings");
}

TEST_F(Validation, Problems) {
  const auto problem = [&]() -> std::string & { return artifact.routines[4].problem; };
  problem() = "fft n=8",
  refused("routine 4: no kernel solves a problem of the kind 'fft'; upgrade");
  problem() += " bias=yes", refused("no routing kernel knows 'bias'");
  problem() = "routing experts=4 chosen=5", refused("no routing kernel takes chosen=5");
  problem() = "matmul n=8", refused("no matmul kernel takes k=0");
  problem() = "matmul n=8 k=8 weight=int3", refused("takes weight=int3");
  problem() = "matmul n=8 k=8 weight=int4", refused("contradict each other");
  problem() = "attention heads=3 kv_heads=2 head_dim=8", refused("contradict each other");
  artifact.routines[4].problemOperands = {0}, refused("needs more than 1 operands");
}

TEST_F(Validation, Costs) {
  artifact.routineCosts.pop_back(), refused("costs for");
  artifact.routineCosts[1].window = -1, refused("cost 1: a count is -1");
  artifact.routineCosts[0].expertsPerRow = 10, refused("experts is 10; it must be from 0 to 9");
}

TEST_F(Validation, WeightRecipes) {
  artifact.weights[0].rows = kUnbounded, refused("weight 0: the row count");
  artifact.weights[0].columns = 5, refused("the column count is 5");
  artifact.weights[0].rows = 11, refused("write 10 rows of 11");
  artifact.weights[2].pieces[1].firstRow = 0, refused("row 0 is written twice");
  piece().storedShape = {1 << 30, 1 << 30}, refused("a size of the tensor");
  piece().storedShape = {-5, 9}, refused("a size of the tensor is -5");
  piece().firstRow = 2, refused("the last row written is 8");
  piece().firstSourceRow = 5, refused("the last row read is 9");
  piece().firstSourceColumn = 3, refused("the first column read is 3");
  piece().groupStride = -4, refused("stride is -4");
  piece().sourceGroupStride = kUnbounded, refused("stride");
  piece().rowStride = 0, refused("the row stride is 0");
  piece().groups = 0, refused("the group count is 0");
}

TEST_F(Validation, Routines) {
  artifact.routines[0].variants.clear(), refused("routine 0: it has no variant");
  artifact.routines[0].counterBytes = -1, refused("the counters' size is -1");
  launch().module = 1, refused("routine 1: variant 2: launch 0: there is no module 1");
  launch().module = -2, refused("no module -2");
  launch().name.clear(), refused("no name");
  launch().threads = 0, refused("the thread count is 0");
  launch().grid[1] = Extent::of(Symbol::Rows, 1, 0), refused("grid axis 1: a divisor is 0");
  launch().grid[0] = Extent::of(Symbol{4}), refused("a symbol is 4");
  launch().arguments[6].extent.terms[0].multiplier = kUnbounded, refused("a multiplier");
  launch().arguments[0].kind = Argument::Kind{6}, refused("the kind is 6");
  launch().arguments[0].value = -1, refused("the operand is -1");
  launch().arguments[3].value = 257, refused("the scratch offset is 257");
  launch().arguments[4].value = 17, refused("the counter offset is 17");
  launch().arguments.resize(513), refused("the argument count is 513");
  artifact.target = Target::Cuda, refused("only CPU code");
}

TEST_F(Validation, Buckets) {
  decode().phase = Phase::Prefill, refused("same phase");
  artifact.programs[0].pickBuckets = {}, refused("no pick bucket");
  artifact.programs[0].pickBuckets = {3}, refused("the last pick bucket is 3");
  decode().contextBuckets = {}, refused("no context bucket");
  decode().contextBuckets = {16, 16, 40}, refused("context bucket 1: the size is 16");
  decode().contextBuckets = {16, 32}, refused("the last context bucket is 32");
  decode().sequenceBuckets = {0, 4}, refused("sequence bucket 0");
  decode().sequenceBuckets = {1, 8}, refused("the size is 8");
  artifact.programs[0].tokenBuckets = {}, refused("no token bucket");
  decode().arenaBytes = -1, refused("the arena's size is -1");
}

TEST_F(Validation, AStageReceivesWhatTheOneBeforeSends) {
  artifact.mesh = *Mesh::parse("stage=2");
  for (Weight &weight : artifact.weights)
    weight.stages = {0, 1};
  decode().parcelBytes = 1024;
  for (Program program : std::vector(artifact.programs)) {
    program.stage = 1;
    artifact.programs.push_back(program);
  }
  decode().sent = {{{Space::Parcel, 0}, RowKind::Tokens, 8}};
  refused("program 1: it does not send what the next stage receives");
}

TEST_F(Validation, Commands) {
  matmul().routine = 5, refused("program 1: command 1: there is no routine 5");
  matmul().operands.pop_back(), refused("the operand count is 2; it must be from 3");
  matmul().operands[0].index = 1025, refused("the arena offset is 1025");
  matmul().operands[1].index = 3, refused("no weight 3");
  matmul().operands[2].index = -1, refused("no state -1");
  matmul().operands[0] = {Space::Step, 99}, refused("no step array 99");
  matmul().operands[0].space = Space{99}, refused("the memory space is 99");
  matmul().stream = 16, refused("the stream is 16");
  matmul().rows = RowKind{4}, refused("the row kind is 4");
  matmul().kind = Command::Kind{99}, refused("the kind is 99");
  other(0).operands = {{Space::Arena, 0}}, refused("outside the host arena");
  artifact.routines[3].variants[0].launches[0].module = 0, refused("only library kernels");
  other(1).bytes = 257, refused("the size copied is 257; it must be from 0 to 256");
  other(1).operands.pop_back(), refused("a copy's operand count is 1");
  other(3).event = 4, refused("event 4, which no earlier command records");
}

TEST(ArtifactFile, RoundTripsTraining) {
  for (const TrainingKind kind : {TrainingKind::Full, TrainingKind::Lora}) {
    const Artifact artifact = sampleTrainingArtifact(kind);
    ASSERT_OK_AND_ASSIGN(const Artifact parsed, parseArtifact(serializeArtifact(artifact)));
    EXPECT_TRUE(parsed == artifact);
  }
}

TEST_F(Validation, Training) {
  const auto lora = [&]() -> Artifact & {
    return artifact = sampleTrainingArtifact(TrainingKind::Lora);
  };
  artifact.weights[0].role = WeightRole{3}, refused("the role is 3");
  artifact.weights[0].role = WeightRole::Trained, refused("weight 0: its role");
  artifact.training.kind = TrainingKind::Full, refused("calls for the train program");
  matmul().operands[0] = {Space::Gradient, 1}, refused("weight 1 is frozen");
  lora().training.loraRank = 0, refused("the LoRA rank is 0");
  lora().training.kind = TrainingKind::None, refused("calls for no train program");
  lora().programs[2].tokenBuckets = {39}, refused("token count is 39");
  lora().programs[2].commands[0].operands[0] = {Space::State, 0}, refused("cannot reach the cache");
  lora(), matmul().operands[0] = {Space::Master, 2}, refused("decode program cannot reach");
  lora(), matmul().operands[0] = {Space::Weight, 2}, refused("cannot reach an adapter");
}

} // namespace
} // namespace llmc::test
