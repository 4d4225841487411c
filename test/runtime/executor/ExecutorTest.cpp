#include "kernels/abi/Step.h"
#include "runtime/executor/ProgramRunner.h"
#include "test/support/Expect.h"
#include "test/support/RecordingDevice.h"
#include "test/support/SafetensorsWriter.h"
#include "test/support/SampleArtifact.h"
#include "test/support/TemporaryFolder.h"

#include <gmock/gmock.h>

namespace llmc::test {
namespace {
namespace fs = std::filesystem;

using ::testing::Each;
using ::testing::ElementsAre;

template <typename T>
std::span<T> memoryAt(DeviceAddress address, size_t count) {
  return {reinterpret_cast<T *>(address), count};
}

class Executing : public ::testing::Test {
protected:
  /// The arguments of the sample's "matmul" launches.
  enum Word { kArena, kGain, kCache, kScratch, kCounters, kBits, kRows, kSum };

  Executing() { saveCheckpoint("weights", 1); }

  void saveCheckpoint(const fs::path &name, float gain) {
    folder.write(name / "model.safetensors",
                 safetensorsBytes({f32Tensor("table", {10, 4}),
                                   f32Tensor("gain", {4}, {gain, gain, gain, gain})}));
  }

  Status load() {
    LLMC_TRY(validateArtifact(artifact));
    executor.reset();
    auto device = std::make_unique<RecordingDevice>();
    device->fixedSizes = fixedSizes;
    device->free = freeBytes;
    device->overheadPerLaunch = overheadPerLaunch;
    device->refusedLaunch = refusedLaunch;
    record = device->record;
    LLMC_ASSIGN(executor, loadExecutor(artifact, std::move(device), artifactPath, options));
    return {};
  }

  std::vector<std::string> run(Phase phase, const StepSizes &live) {
    EXPECT_OK(executor->run(phase, executor->paddedSizes(phase, live)));
    std::vector<std::string> kernels;
    for (const BoundCommand &command : record->lastLaunch)
      kernels.push_back(command.launch ? command.launch->name : "-");
    return kernels;
  }

  uint64_t word(Word word, int layer = 0) {
    return record->lastLaunch.at(1 + layer).arguments[word];
  }

  float loadedGain() {
    run(Phase::Decode, {});
    return memoryAt<float>(word(kGain), 4).back();
  }

  TemporaryFolder folder;
  fs::path artifactPath = folder / "model.llmc";
  Artifact artifact = sampleArtifact();
  LoadOptions options;
  bool fixedSizes = true;
  int64_t freeBytes = int64_t{8} << 30, overheadPerLaunch = 0;
  std::string refusedLaunch;
  std::shared_ptr<RecordingDevice::Record> record;
  std::unique_ptr<Executor> executor;
};

TEST_F(Executing, TakesTheNamedCheckpointThenTheRelativeThenTheAbsolute) {
  saveCheckpoint("named", 2);
  saveCheckpoint("absolute", 3);
  artifact.checkpoint.absolutePath = folder / "absolute";
  options.weights = folder / "named";
  ASSERT_OK(load());
  EXPECT_EQ(loadedGain(), 2);

  options.weights.clear();
  ASSERT_OK(load());
  EXPECT_EQ(loadedGain(), 1);
  EXPECT_EQ(executor->checkpointFolder(), folder / "weights");

  fs::remove(folder / "weights/model.safetensors");
  ASSERT_OK(load());
  EXPECT_EQ(loadedGain(), 3);
}

TEST_F(Executing, FindsTheCheckpointThroughALinkToTheArtifact) {
  folder.write("model.llmc", "");
  fs::create_directory(folder / "elsewhere");
  artifactPath = folder / "elsewhere/link.llmc";
  fs::create_symlink(folder / "model.llmc", artifactPath);
  ASSERT_OK(load());
  EXPECT_EQ(executor->checkpointFolder(), folder / "weights");
}

TEST_F(Executing, SaysWhatToDoWithoutWeights) {
  fs::remove_all(folder / "weights");
  EXPECT_FAILURE(load(), "model.llmc", "/nowhere/weights", "--weights", "--random-weights");
  artifact.checkpoint = {};
  EXPECT_FAILURE(load(), "model.llmc", "config alone", "--weights", "--random-weights");
  options.weights = folder / "misspelt";
  EXPECT_FAILURE(load(), "misspelt");
  EXPECT_TRUE(record->allocations.empty());
}

TEST_F(Executing, RandomWeightsNeedNoCheckpointButKeepItsFolderForTheTokenizer) {
  saveCheckpoint("weights", 5);
  options.randomWeights = true;
  ASSERT_OK(load());
  EXPECT_NEAR(loadedGain(), 1, 0.1);
  EXPECT_EQ(executor->checkpointFolder(), folder / "weights");

  options = {};
  artifact.randomWeights = true;
  artifact.checkpoint = {};
  ASSERT_OK(load());
  EXPECT_NEAR(loadedGain(), 1, 0.1);
  EXPECT_TRUE(executor->checkpointFolder().empty());

  options.weights = folder / "weights";
  ASSERT_OK(load());
  EXPECT_EQ(loadedGain(), 5);
}

TEST_F(Executing, RefusesCodeThatTheDeviceCannotRunBeforeAllocating) {
  artifact.architecture = "sm_120";
  EXPECT_FAILURE(load(), "model.llmc", "sm_120");
  EXPECT_TRUE(record->allocations.empty());
}

TEST_F(Executing, RefusesAModelOneByteTooLargeBeforeAllocating) {
  options.cacheTokens = 1;
  ASSERT_OK(load());
  options.cacheTokens = 0;
  EXPECT_EQ(executor->pools()[0].pages, 1 + 3);
  int64_t needed = 0;
  for (const int64_t bytes : record->allocations)
    needed += bytes;

  freeBytes = needed;
  EXPECT_OK(load());
  freeBytes = needed - 1;
  EXPECT_FAILURE(load(), "model.llmc", fmt::format("needs {} bytes", needed),
                 fmt::format("the test device has {}", needed - 1));
  EXPECT_TRUE(record->allocations.empty());
}

TEST_F(Executing, SizesTheCacheFromOneSequenceToAFullBatchOrAsAsked) {
  const auto pagesFor = [&](int64_t tokens) {
    options.cacheTokens = tokens;
    EXPECT_OK(load());
    return executor->pools()[0].pages;
  };
  EXPECT_EQ(pagesFor(0), 1 + 4 * 3);
  EXPECT_EQ(pagesFor(1), 1 + 3);
  EXPECT_EQ(pagesFor(5 * kPageSize), 1 + 5);
  EXPECT_EQ(pagesFor(5 * kPageSize + 1), 1 + 6);
  EXPECT_EQ(pagesFor(20 * kPageSize), 1 + 20) << "what a batch cannot use is for prefixes";

  // With little to spare, half of it is left free.
  artifact.states[0].pageBytes = artifact.states[1].pageBytes = 1 << 19;
  freeBytes = 15 << 20;
  EXPECT_EQ(pagesFor(0), 7);
  freeBytes = 100 << 20;
  EXPECT_EQ(pagesFor(kUnbounded), 49);
  EXPECT_EQ(pagesFor(0), 1 + 4 * 3);
}

TEST_F(Executing, SlidingLayersTakeOnlyTheirWindowsAndOthersAFewPagesASequence) {
  artifact.maxSequenceLength = 4096;
  for (Program &program : artifact.programs)
    program.contextBuckets = {4096};
  artifact.stateGroups.insert(artifact.stateGroups.end(),
                              {{StateKind::Windowed, 64}, {StateKind::PerSequence}});
  artifact.states[1].group = 1;
  ASSERT_OK(load());
  // Each of 4 batch slots has a window of 4 pages, and one more at each end. A step brings 2.
  EXPECT_EQ(executor->pools()[0].pages, 1 + 4 * 256);
  EXPECT_EQ(executor->pools()[1].pages, 1 + 4 * (4 + 2) + 2);
  EXPECT_EQ(executor->pools()[2].pages, 2 + 4 * 4);
  EXPECT_THAT(record->allocations, ::testing::Contains(1025 * 512 + 27 * 1024));
}

TEST_F(Executing, RefusesCodeForAnotherKindOfMachine) {
  artifact.target = Target::Cpu;
  artifact.triple = "sparc64-unknown-linux-gnu";
  EXPECT_FAILURE(load(), "model.llmc", "sparc64", "llmc compile");
}

TEST_F(Executing, StepArraysAreZeroAlignedAndInOrder) {
  ASSERT_OK(load());
  DeviceAddress end = executor->stepArray(StepRole::Tokens);
  for (size_t index = 0; index < kStepRoleNames.size(); ++index) {
    const auto role = static_cast<StepRole>(index);
    if (artifact.findStepArray(role) < 0)
      continue;
    const DeviceAddress start = executor->stepArray(role);
    EXPECT_EQ(start, roundUp(end, 256));
    EXPECT_THAT(memoryAt<char>(start, artifact.stepArrayBytes(role)), Each(0));
    end = start + artifact.stepArrayBytes(role);
  }
  EXPECT_EQ(artifact.stepArrayBytes(StepRole::Tokens), 32 * 4);
  EXPECT_EQ(artifact.stepArrayBytes(StepRole::Starts), 5 * 4);
  EXPECT_EQ(artifact.stepArrayBytes(StepRole::BlockTable), 4 * 3 * 4);
  EXPECT_EQ(artifact.stepArrayBytes(StepRole::SeenTokens),
            (2 * 4 * (2 + 33) + 15 * (2 + 33) * 2) * 4);
  EXPECT_EQ(artifact.stepArrayBytes(StepRole::Candidates), 6 * kMaxCandidates * sizeof(Candidate));
}

TEST_F(Executing, BindsOperandsScratchCountersAndSizes) {
  ASSERT_OK(load());
  EXPECT_THAT(run(Phase::Prefill, {5, 2, 17, 5}),
              ElementsAre("gather", "narrow", "narrow", "argmax"));
  EXPECT_EQ(record->lastLaunch[0].arguments[0], executor->stepArray(StepRole::Tokens));
  EXPECT_EQ(word(kScratch) - word(kArena), 4096 + 64 - 256);
  EXPECT_THAT(memoryAt<char>(word(kCounters) - 8, 16), Each(0));
  EXPECT_EQ(word(kBits), uint64_t(-7));
  EXPECT_EQ(word(kRows), 8);
  EXPECT_EQ(word(kSum), 32 / 16 + 2 * 100);
  EXPECT_THAT(record->lastLaunch[1].grid, ElementsAre(4, 1, 1));
  EXPECT_EQ(record->lastLaunch[3].arguments[1], 6) << "the last dispatch's rows are picks";

  const uint64_t arena = word(kArena);
  run(Phase::Decode, {});
  EXPECT_EQ(word(kArena), arena);
  EXPECT_THAT(record->allocations, ::testing::Contains(4096 + 256));
}

TEST_F(Executing, RefusesALaunchThatOnlyALargeStepWouldReachBeforeAllocating) {
  refusedLaunch = "finish";
  EXPECT_FAILURE(load(), "model.llmc", "cannot run finish");
  EXPECT_TRUE(record->allocations.empty());
}

TEST_F(Executing, LeavesRoomForTheDriversOwnUse) {
  artifact = sampleTrainingArtifact(TrainingKind::Full);
  freeBytes = 1 << 20;
  for (const bool training : {false, true}) {
    options.training = training;
    overheadPerLaunch = 0;
    ASSERT_OK(load());
    overheadPerLaunch = freeBytes / 4;
    EXPECT_FAILURE(load(), "needs", "working memory");
    EXPECT_TRUE(record->allocations.empty());
  }
}

TEST_F(Executing, PadsToBucketsOnAndBesideEachBoundary) {
  ASSERT_OK(load());
  const auto padded = [&](Phase phase, StepSizes live) {
    const StepSizes sizes = executor->paddedSizes(phase, live);
    return std::vector{sizes.tokens, sizes.sequences, sizes.context};
  };
  EXPECT_THAT(padded(Phase::Prefill, {7, 1, 15}), ElementsAre(8, 1, 16));
  EXPECT_THAT(padded(Phase::Prefill, {8, 2, 16}), ElementsAre(8, 2, 16));
  EXPECT_THAT(padded(Phase::Prefill, {9, 3, 17}), ElementsAre(32, 4, 32));
  EXPECT_THAT(padded(Phase::Decode, {3, 3, 33}), ElementsAre(4, 4, 40));
  EXPECT_THAT(padded(Phase::Decode, {4, 4, 40}), ElementsAre(4, 4, 40));
  EXPECT_FAILURE(executor->run(Phase::Decode, executor->paddedSizes(Phase::Decode, {1, 1, 41})),
                 "41", "40");
  EXPECT_FAILURE(executor->run(Phase::Score, {}), "no score program");
}

TEST_F(Executing, PreparesEachBucketOnceOnFirstUse) {
  ASSERT_OK(load());
  EXPECT_EQ(record->prepared, 0);
  for (const int64_t context : {3, 16, 17, 40, 4})
    run(Phase::Decode, {1, 1, context});
  EXPECT_EQ(record->prepared, 3);
  EXPECT_EQ(word(kSum), 1 + 100);
}

TEST_F(Executing, BucketsWithEqualLaunchesShareOneStep) {
  ASSERT_OK(load());
  // From 3 sequences on, the one argument that counts the context is at its limit.
  for (const int64_t context : {3, 17, 40})
    run(Phase::Decode, {4, 4, context});
  EXPECT_EQ(record->prepared, 1);
  run(Phase::Decode, {2, 2, 3});
  run(Phase::Decode, {2, 2, 40});
  EXPECT_EQ(record->prepared, 3);
}

TEST_F(Executing, DropsItsStepsWhenTheDeviceHasNoRoomForAnother) {
  ASSERT_OK(load());
  record->mostExecutables = 2;
  for (const int64_t context : {3, 17, 40})
    run(Phase::Decode, {1, 1, context});
  EXPECT_EQ(record->liveExecutables, 1);
  EXPECT_EQ(word(kSum), 3 + 100);
}

TEST_F(Executing, DropsTheStepThatHasWaitedLongest) {
  constexpr int64_t kMost = ProgramRunner::kMaxPreparedSteps;
  artifact.routines[0].variants[0].launches[0].grid[1] = Extent::of(Symbol::Context);
  artifact.maxSequenceLength = kMost + 10;
  for (Program &program : artifact.programs) {
    program.contextBuckets.clear();
    for (int64_t context = 1; context <= artifact.maxSequenceLength; ++context)
      program.contextBuckets.push_back(context);
  }
  ASSERT_OK(load());
  for (int64_t context = 1; context <= kMost + 10; ++context) {
    run(Phase::Decode, {1, 1, context});
    run(Phase::Decode, {1, 1, 1});
  }
  EXPECT_EQ(record->prepared, kMost + 10);
  EXPECT_EQ(record->liveExecutables, kMost);
}

TEST_F(Executing, WithoutFixedSizesKeepsOneListForEachChoiceOfVariants) {
  fixedSizes = false;
  ASSERT_OK(load());
  EXPECT_THAT(run(Phase::Prefill, {1, 1, 1}), ElementsAre("gather", "narrow", "narrow", "argmax"));
  const BoundCommand *list = record->lastLaunchAddress;
  EXPECT_THAT(run(Phase::Prefill, {7, 3, 17, 3}),
              ElementsAre("gather", "narrow", "narrow", "argmax"));
  EXPECT_EQ(record->lastLaunchAddress, list);
  EXPECT_EQ(word(kRows), 7);
  EXPECT_EQ(word(kSum), 302);
  EXPECT_EQ(record->lastLaunch[1].grid[0], 4);
  EXPECT_EQ(record->lastLaunch[3].arguments[1], 3);
  EXPECT_EQ(record->prepared, 1);

  EXPECT_THAT(run(Phase::Prefill, {9, 1, 9}),
              ElementsAre("gather", "wide", "finish", "wide", "finish", "argmax"));
  for (int64_t context = 1; context <= 40; ++context) {
    EXPECT_EQ(run(Phase::Decode, {2, 2, context})[1], "tiny");
    EXPECT_EQ(run(Phase::Decode, {3, 3, context})[1], "narrow");
  }
  EXPECT_EQ(record->prepared, 4);
}

TEST_F(Executing, CarriesStreamsEventsCopiesAndHostTasks) {
  using Kind = Command::Kind;
  using Space = BufferRef::Space;
  artifact.routines.push_back(
      {"host", {{.launches = {{.name = "add", .arguments = {Argument::scratch(8)}}}}}, 16});
  Program &decode = artifact.programs[1];
  decode.hostArenaBytes = 512;
  decode.commands[2].stream = 1;
  decode.commands[2].rows = RowKind::One;
  decode.commands.insert(
      decode.commands.end(),
      {{.kind = Kind::HostTask, .stream = 1, .routine = 3},
       {.kind = Kind::Copy, .operands = {{Space::HostArena, 0}, {Space::Arena, 256}}, .bytes = 99},
       {.kind = Kind::Record, .stream = 1, .event = 3},
       {.kind = Kind::Wait, .event = 3}});
  ASSERT_OK(load());
  EXPECT_THAT(run(Phase::Decode, {4, 4, 1}),
              ElementsAre("gather", "narrow", "tiny", "argmax", "add", "-", "-", "-"));
  EXPECT_NE(word(kCounters, 0), word(kCounters, 1)) << "streams run at the same time";

  const std::vector<BoundCommand> &commands = record->lastLaunch;
  EXPECT_EQ(commands[4].kind, Kind::HostTask);
  EXPECT_THAT(commands[5].arguments,
              ElementsAre(commands[4].arguments[0] - 512 - 8, word(kArena), 99));
  EXPECT_EQ(std::tie(commands[6].kind, commands[6].stream, commands[6].event),
            std::tuple(Kind::Record, 1, 3));
  EXPECT_EQ(commands[7].kind, Kind::Wait);

  size_t timed = 0;
  executor->timeCommands([&](Phase, const StepSizes &, auto seconds) { timed = seconds.size(); });
  EXPECT_THAT(run(Phase::Decode, {4, 4, 1}), ElementsAre("-")) << "the copy runs last, and alone";
  EXPECT_EQ(timed, decode.commands.size());
}

TEST_F(Executing, ServingAnArtifactThatTrainsTakesNoMoreMemory) {
  ASSERT_OK(load());
  const std::vector<int64_t> plain = record->allocations;
  artifact = sampleTrainingArtifact(TrainingKind::Lora);
  ASSERT_OK(load());
  EXPECT_EQ(record->allocations, plain);
  EXPECT_FAILURE(executor->run(Phase::Train, {}), "no train program");
}

TEST_F(Executing, TrainingHasUnroundedMastersZeroedStateAndNoCache) {
  using Space = BufferRef::Space;
  constexpr float kFinerThanBf16 = 1.0001F;
  folder.write("weights/model.safetensors",
               safetensorsBytes({f32Tensor("table", {10, 4}, std::vector(40, kFinerThanBf16)),
                                 f32Tensor("gain", {4})}));
  options.training = true;
  EXPECT_FAILURE(load(), "model.llmc", "--train");
  artifact = sampleTrainingArtifact(TrainingKind::Full);
  ASSERT_OK(load());
  EXPECT_TRUE(executor->pools().empty());
  EXPECT_EQ(record->allocations.front(), 2 * 256) << "the serving table stays out";
  EXPECT_EQ(artifact.stepArrayBytes(StepRole::LossWeights, Use::Training), 160 * 4);
  EXPECT_THAT(memoryAt<uint16_t>(executor->address({Space::Weight, 2}), 40), Each(0x3f80));
  EXPECT_THAT(memoryAt<float>(executor->address({Space::Master, 2}), 40), Each(kFinerThanBf16));
  for (const Space space : {Space::Gradient, Space::FirstMoment, Space::SecondMoment}) {
    const std::span<float> array = memoryAt<float>(executor->address({space, 2}), 40);
    EXPECT_THAT(array, Each(0));
    std::ranges::fill(array, 1);
  }

  artifact.weights[2].type = DataType::F32;
  ASSERT_OK(load());
  EXPECT_EQ(executor->address({Space::Master, 2}), executor->address({Space::Weight, 2}));
}

TEST_F(Executing, RefusesTrainingThatIsOneByteTooLargeBeforeAllocating) {
  options.training = true;
  artifact = sampleTrainingArtifact(TrainingKind::Lora);
  ASSERT_OK(load());
  freeBytes = 0;
  for (const int64_t bytes : record->allocations)
    freeBytes += bytes;
  EXPECT_OK(load());
  --freeBytes;
  EXPECT_FAILURE(load(), "model.llmc", fmt::format("needs {} bytes", freeBytes + 1), "--recompute");
  EXPECT_TRUE(record->allocations.empty());
}

} // namespace
} // namespace llmc::test
