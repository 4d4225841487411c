#include "runtime/tune/Tuner.h"
#include "runtime/artifact/TuningFile.h"
#include "test/support/Expect.h"

namespace llmc::test {
namespace {

using enum DataType;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

constexpr int64_t kExpertColumns = 9;

/// What the trial's epilogue does on a GPU.
void storeExpertSums(void *const *operands, int64_t row, int64_t firstPair, int64_t pairs,
                     const float *sums) {
  std::copy_n(sums, std::min(2 * pairs, kExpertColumns - 2 * firstPair),
              static_cast<float *>(operands[0]) + row * kExpertColumns + 2 * firstPair);
}

/// The CPU's library, which needs no compiling, with made-up choices. A "fault" of 1 leaves the
/// last column unwritten, and one of 2 gives results that are a little off.
class FaultyLibrary final : public KernelLibrary {
public:
  DataType activationType(DataType /*modelType*/) const override { return F32; }
  bool takesK(int64_t /*sizeK*/) const override { return true; }

  RoutinePlan plan(const MatmulProblem &problem) const override {
    const Tuning &tuning = problem.tuning;
    MatmulProblem changed = problem;
    changed.epilogue.form = Epilogue::Form::Store;
    const int64_t fault = tuning.pick({.name = "fault", .lastRow = 1, .values = {1, 2, 3}});
    changed.columns -= fault == 1 ? 1 : 0;
    changed.gainOffset += fault == 2 ? 0.001F : 0;
    tuning.pick({.name = "settled", .usual = 5, .values = {5}});
    tuning.pick({.name = "beyond", .firstRow = 1000, .values = {1}});
    tuning.pick({.name = "follows", .firstRow = 2, .lastRow = 64, .usual = 7, .values = {8}});
    return real_->plan(changed);
  }
  RoutinePlan plan(const GroupedMatmulProblem &problem) const override {
    RoutinePlan plan = harmless(problem);
    for (Argument &argument : plan.routine.variants[0].launches[0].arguments)
      if (argument.kind == Argument::Kind::Function)
        argument = Argument::bits(reinterpret_cast<int64_t>(&storeExpertSums));
    return plan;
  }
  RoutinePlan plan(const AttentionProblem &problem) const override { return harmless(problem); }
  RoutinePlan plan(const DeltaRuleProblem &problem) const override { return real_->plan(problem); }
  RoutinePlan plan(const SamplingProblem &problem) const override { return real_->plan(problem); }
  RoutinePlan plan(const RoutingProblem &problem) const override { return real_->plan(problem); }

private:
  template <typename Problem>
  RoutinePlan harmless(const Problem &problem) const {
    problem.tuning.pick({.name = "few", .lastRow = 3, .values = {1}});
    problem.tuning.pick({.name = "many", .firstRow = 5, .values = {1}});
    return real_->plan(problem);
  }

  std::unique_ptr<KernelLibrary> real_ = makeCpuKernelLibrary();
};

const MatmulProblem kMatmul{.columns = 33, .sizeK = 40, .weightType = I8, .norm = NormKind::Rms};
const GroupedMatmulProblem kGrouped{
    .experts = 4, .chosen = 2, .columns = kExpertColumns, .sizeK = 8};
const AttentionProblem kAttention{
    .maxContext = 20, .heads = 4, .kvHeads = 2, .headDim = 8, .cacheType = BF16, .window = 6};

std::vector<SettledChoice> settleAll(const OpenProblem &given) {
  const FaultyLibrary library;
  OpenProblem problem = parseProblem(textOf(given), library).value();
  prepareForTrials(problem, /*maxRows=*/50, /*maxSequences=*/4);
  const auto device = *openCpuDevice(2);
  std::vector<SettledChoice> settled;
  EXPECT_OK(Tuner(*device, library, 0, {.secondsEach = 1e-4, .streamedBytes = 4096})
                .tune(problem, [&](const SettledChoice &each) { settled.push_back(each); }));
  return settled;
}

std::vector<int64_t> wrongValues(const SettledChoice &settled) {
  std::vector<int64_t> values;
  for (const auto &[value, seconds] : settled.times)
    if (!seconds)
      values.push_back(value);
  return values;
}

TEST(Tuner, MeasuresOpenChoicesAndPassesOverWrongResults) {
  const std::vector<SettledChoice> settled = settleAll(kMatmul);
  ASSERT_EQ(settled.size(), 2);
  EXPECT_THAT(wrongValues(settled[0]), ElementsAre(1, 2));
  EXPECT_THAT(settled[0].times[settled[0].winner].first, testing::AnyOf(0, 3));
  EXPECT_EQ(settled[1].choice.name, "follows");
  EXPECT_EQ(settled[1].lastMeasuredRow, 50);
  EXPECT_THAT(wrongValues(settled[1]), IsEmpty());
}

TEST(Tuner, RunsExpertsAndAttention) {
  for (const OpenProblem &problem : {OpenProblem(kGrouped), OpenProblem(kAttention)}) {
    const std::vector<SettledChoice> settled = settleAll(problem);
    ASSERT_EQ(settled.size(), 2);
    for (const SettledChoice &each : settled)
      EXPECT_THAT(wrongValues(each), IsEmpty());
  }
}

TEST(Tuner, TheUsualValueStaysUnlessClearlyBeaten) {
  EXPECT_EQ(pickWinner({.times = {{0, 1.0}, {1, 0.98}, {2, std::nullopt}}}), 0);
  EXPECT_EQ(pickWinner({.times = {{0, 1.0}, {1, 0.9}, {2, 0.8}, {3, 0.85}}}), 2);
}

TEST(Answers, OneThatWasNeverOfferedIsIgnored) {
  const FaultyLibrary library;
  const Routine usual = planWith(library, kMatmul, {}).plan.routine;
  const AnsweredPlan damaged = planWith(library, kMatmul, {{{"fault", 1}, 99}, {{"fault", 2}, 1}});
  EXPECT_EQ(damaged.answered, 0);
  EXPECT_TRUE(damaged.plan.routine == usual);
  const AnsweredPlan answered = planWith(library, kMatmul, {{{"fault", 1}, 1}});
  EXPECT_EQ(answered.answered, 1);
  EXPECT_FALSE(answered.plan.routine == usual);
}

TEST(ProblemText, RefusesWhatNoPlannerTakes) {
  const auto cuda = makeCudaKernelLibrary(90);
  const auto parses = [&](const OpenProblem &problem, std::string_view from, const char *to) {
    std::string text = textOf(problem);
    return parseProblem(text.replace(text.find(from), from.size(), to), *cuda).has_value();
  };
  EXPECT_TRUE(parses(kMatmul, "depth=40", "depth=48"));
  for (const char *sizeK : {"depth=40", "depth=0", "depth=-16", "depth=48x", "depth=48 more=1", ""})
    EXPECT_FALSE(parses(kMatmul, "depth=40", sizeK)) << sizeK;
  EXPECT_FALSE(parses(kGrouped, "chosen=2", "chosen=5"));
  EXPECT_FALSE(parses(kAttention, "kv_heads=2", "kv_heads=3"));
  EXPECT_FALSE(parses(kAttention, "bf16", "int8"));
}

TEST(TuningRecords, KeepOtherRowsOnlyForTheSameKernels) {
  std::vector<TuningRecord> records = {
      {"sm_80", "old", "p", "A100", {{{"a", 1}, 1}}},
      {"sm_90", "old", "p", "H100", {{{"a", 1}, 1}, {{"a", 8}, 1}}}};
  addRecord(records, {"sm_90", "old", "p", "H100", {{{"a", 1}, 2}}});
  ASSERT_EQ(records.size(), 2);
  EXPECT_THAT(records[1].answers, ElementsAre(Pair(Pair("a", 1), 2), Pair(Pair("a", 8), 1)));
  addRecord(records, {"sm_90", "new", "p", "H100", {{{"a", 1}, 3}}});
  ASSERT_EQ(records.size(), 2);
  EXPECT_THAT(records[1].answers, ElementsAre(Pair(Pair("a", 1), 3)));
}

} // namespace
} // namespace llmc::test
