// The choices that make a plan fast.
#include "compiler/Transforms/Placement/Streams.h"

#include <gtest/gtest.h>

namespace llmc::placement {
namespace {

constexpr int64_t kMebi = 1 << 20;

/// Each dispatch reads one of these equal frozen tensors of 4 MiB, and takes a second.
Problem reading(int32_t tensors, const std::vector<int32_t> &order) {
  Problem problem{.tensors = std::vector<Tensor>(tensors, {DataType::F32, kMebi}),
                  .programs = {{}},
                  .rates = {1e12, 8 * kMebi, 1e12}};
  for (const int32_t tensor : order)
    problem.programs[0].push_back({{{tensor}}, 1});
  return problem;
}

/// Equal layers of one trained tensor, forward and then backward.
Problem training(int32_t layers, double secondsEach, Rates rates) {
  Problem problem{.tensors =
                      std::vector<Tensor>(layers, {DataType::BF16, kMebi, WeightRole::Trained}),
                  .programs = {{}},
                  .rates = rates,
                  .updateSite = UpdateSite::Fastest,
                  .onlyWhatIsInUse = true};
  for (int32_t layer = 0; layer < layers; ++layer)
    problem.programs[0].push_back({{{layer}}, secondsEach});
  for (int32_t layer = layers - 1; layer >= 0; --layer)
    problem.programs[0].push_back({{{layer}, {layer, true}}, 2 * secondsEach});
  return problem;
}

int64_t loadedBytes(const Streams &streams) {
  int64_t bytes = 0;
  for (const Step &step : streams.steps)
    if (step.kind == Step::Kind::Copy && step.stream == kLoadStream)
      bytes += step.operands[0].bytes;
  return bytes;
}

double secondsOf(const Problem &problem) {
  const Plan plan = choosePlan(problem);
  return predictSeconds(problem, plan, scheduleProgram(problem, plan, 0));
}

int64_t packsUpdatedOnHost(const Problem &problem) {
  return std::ranges::count(choosePlan(problem).packs, true, &Pack::updatesOnHost);
}

TEST(Packing, FindsTheChunkSizeThatWastesNothing) {
  // Two, three and five chunks of 1.5 MiB.
  Problem problem = reading(3, {0, 1, 2});
  problem.tensors[0].elements = 3 * kMebi / 4;
  problem.tensors[1].elements = 9 * kMebi / 8;
  problem.tensors[2].elements = 15 * kMebi / 8;
  EXPECT_EQ(packTensors(problem, kMebi).chunkBytes, 3 * kMebi / 2);
}

TEST(Packing, PutsSmallTensorsOfOneKindTogether) {
  Problem problem = reading(3, {2, 1, 0});
  problem.tensors = {{DataType::F32, 100}, {DataType::BF16, 100}, {DataType::F32, 100}};
  const Plan plan = packTensors(problem, kMebi);
  EXPECT_EQ(plan.members[0].pack, plan.members[2].pack);
  EXPECT_NE(plan.members[0].pack, plan.members[1].pack);
  EXPECT_EQ(plan.members[0].firstElement, 128) << "after tensor 2, at a multiple of 256 bytes";
}

TEST(Eviction, TakesTheChunkWhoseNextUseIsFarthest) {
  // When 4 comes, the least recently used is 0, which is needed next. 1 is needed last.
  const Problem problem = reading(5, {0, 1, 2, 3, 4, 0, 2, 3, 1});
  Plan plan = packTensors(problem, 4 * kMebi);
  plan.poolBytes = 4 * plan.chunkBytes;
  for (size_t index = 0; index < plan.packs.size(); ++index)
    plan.packs[index].storeOffsets[kWeight] = static_cast<int64_t>(index) * 4 * kMebi;
  EXPECT_EQ(loadedBytes(scheduleProgram(problem, plan, 0)), 6 * 4 * kMebi);
}

TEST(Prefetching, HidesEveryLoadButTheFirst) {
  Problem problem = reading(8, {0, 1, 2, 3, 4, 5, 6, 7});
  problem.onlyWhatIsInUse = true;
  EXPECT_DOUBLE_EQ(secondsOf(problem), 8.5);
  // With room for one tensor, nothing can overlap.
  problem.budgetBytes = leastBudget(problem);
  EXPECT_EQ(problem.budgetBytes, 4 * kMebi);
  EXPECT_DOUBLE_EQ(secondsOf(problem), 12);
}

TEST(Tiers, WhatThePoolDoesNotNeedKeepsWeights) {
  Problem problem = reading(8, {0, 1, 2, 3, 4, 5, 6, 7});
  problem.budgetBytes = 5 * 4 * kMebi;
  EXPECT_EQ(loadedBytes(scheduleProgram(problem, choosePlan(problem), 0)), 5 * 4 * kMebi);
}

TEST(Updates, GoToTheFasterSite) {
  EXPECT_EQ(packsUpdatedOnHost(training(16, 1e-6, {1e12, 1e9, 1e12})), 16);
  EXPECT_EQ(packsUpdatedOnHost(training(16, 1e-6, {1e12, 1e11, 1e8})), 0);
}

TEST(Updates, AreSharedWhenThatIsFasterThanEitherSite) {
  Problem problem = training(32, 1e-4, {1e12, 50e9, 100e9});
  const double shared = secondsOf(problem);
  for (const UpdateSite site : {UpdateSite::Host, UpdateSite::Device}) {
    problem.updateSite = site;
    EXPECT_LT(shared, 0.85 * secondsOf(problem));
  }
}

TEST(Updates, HideBehindALongForwardPass) {
  constexpr double kCompute = 32 * 3 * 1e-3;
  EXPECT_LT(secondsOf(training(32, 1e-3, {1e12, 50e9, 100e9})), 1.02 * kCompute);
}

} // namespace
} // namespace llmc::placement
