// What the CUDA library chooses, and what NVRTC makes of it at real models' sizes. Runs nothing.
#include "kernels/abi/LibraryCalls.h"
#include "kernels/cuda/plan/CudaExpertJoins.h"
#include "kernels/cuda/plan/CudaOptimizer.h"
#include "kernels/cuda/plan/HopperLibraries.h"
#include "kernels/cuda/plan/Nvrtc.h"
#include "kernels/problems/KernelLibrary.h"
#include "kernels/problems/TrainingKernelLibrary.h"

namespace llmc::test {
namespace {

using enum DataType;
using Form = Epilogue::Form;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr char kGatedEpilogue[] = R"(
__device__ __forceinline__ void epilogue(void *const *operands, int row, int pair, float first,
                                         float second) {
  static_cast<bf16 *>(operands[0])[row * 14336LL + pair] =
      fromFloat<bf16>(first / (1 + expf(-first)) * second);
})";

// The shapes are Llama-3.1-8B's.
MatmulProblem gateAndUp() {
  return {2048, 28672, 4096, F32, BF16, NormKind::Rms, 1e-5F, 0, {kGatedEpilogue, 1}};
}
MatmulProblem wideGateAndUp() {
  MatmulProblem problem = gateAndUp();
  problem.epilogue.outputType = BF16;
  problem.epilogue.wideCode = R"(
inline constexpr int kWideEpilogueLoads = 0;
template <typename Memory>
__device__ __forceinline__ void wideEpilogue(Memory &memory, void *const *operands, int row,
                                             int run, const float *sums) {
  const auto gated = [&](int at) { return sums[at] / (1 + expf(-sums[at])) * sums[at + 1]; };
  memory.template store<bf16>(static_cast<bf16 *>(operands[0]) + row * 14336LL + 4 * run, gated(0),
                              gated(2), gated(4), gated(6));
})";
  return problem;
}
MatmulProblem down(Form form = Form::AddResidual) {
  return {2048, 4096, 14336, BF16, BF16, NormKind::None, 0, 0, {kGatedEpilogue, 2, form}};
}
AttentionProblem attention() { return {2048, 256, 8192, 512, 32, 8, 128, BF16, 0.088F}; }
GroupedMatmulProblem experts() {
  return {2048, 8, 2, 28672, 4096, false, BF16, {kGatedEpilogue, 1}};
}

template <typename Problem>
Problem quantized(Problem problem, DataType type) {
  problem.widenedType = problem.weightType;
  problem.weightType = type;
  return problem;
}

template <typename Problem>
Problem encoded(Problem problem, std::string_view name = "int4.g256.s32.bf16.offsets") {
  const Encoding encoding = *encodingNamed(name);
  problem.grouping = encoding.grouping;
  return quantized(std::move(problem), encoding.element);
}

template <typename Problem>
RoutinePlan planFor(const Problem &problem, int capability = 90) {
  return makeCudaKernelLibrary(capability)->plan(problem);
}

std::vector<std::string> launched(const RoutinePlan &plan, int64_t rows, bool decoding = false) {
  std::vector<std::string> names;
  for (const Launch &launch : plan.routine.select(rows, decoding).launches)
    names.push_back(launch.name);
  return names;
}

/// GPT-2's, for 32 sequences of 1,024 tokens.
HeadLossProblem headLoss() { return {32768, 50257, 768, BF16, 0, true, true}; }
PackedAttentionProblem packedAttention(bool backward, int64_t headDim) {
  return {backward, 32768, 32, 1024, 12, headDim == 64 ? 12 : 4, headDim, BF16, 0.125F};
}

template <typename Problem>
RoutinePlan trainingPlanFor(const Problem &problem, int capability = 90) {
  return makeCudaTrainingKernelLibrary(capability)->plan(problem);
}

TEST(CudaPlan, MatmulKernelsFollowTheRowCount) {
  const RoutinePlan plan = planFor(gateAndUp());
  EXPECT_THAT(launched(plan, 1), ElementsAre("row_matmul"));
  EXPECT_THAT(launched(plan, 2), ElementsAre("norm_rows", "few_row_matmul"));
  EXPECT_THAT(launched(plan, 16), ElementsAre("norm_rows", "few_row_matmul"));
  EXPECT_THAT(launched(plan, 17), ElementsAre("norm_rows", kCublasMatmul, "matmul_epilogue"));
}

TEST(CudaPlan, CublasStoresAndAddsResidualsItself) {
  for (const Form form : {Form::Store, Form::AddResidual}) {
    const RoutinePlan plan = planFor(down(form));
    EXPECT_THAT(launched(plan, 100), ElementsAre(kCublasMatmul));
    EXPECT_EQ(plan.routine.scratchBytes, 0);
  }
}

TEST(CudaPlan, SixteenBitResultsHalveTheSumsInScratch) {
  MatmulProblem problem = down(Form::General);
  EXPECT_EQ(planFor(problem).routine.scratchBytes, 2048 * 4096 * 4);
  problem.epilogue.outputType = BF16;
  EXPECT_EQ(planFor(problem).routine.scratchBytes, 2048 * 4096 * 2);
}

TEST(CudaPlan, NothingIsCompiledForRowsThatCannotCome) {
  MatmulProblem matmul = gateAndUp();
  matmul.maxRows = 1;
  EXPECT_EQ(planFor(matmul).sources.size(), 1);
  matmul.maxRows = 16;
  EXPECT_EQ(planFor(matmul).sources.size(), 3);
  GroupedMatmulProblem grouped = experts();
  grouped.maxRows = 2;
  EXPECT_EQ(planFor(grouped).sources.size(), 1);
}

TEST(CudaPlan, LimitsDoNotChangeTheSources) {
  AttentionProblem other = attention();
  other.maxRows = other.maxContext = 256;
  other.pagesPerBatchSlot = 16;
  other.window = 200;
  EXPECT_EQ(planFor(other).sources, planFor(attention()).sources);
  EXPECT_EQ(planFor(SamplingProblem{1, 50257}).sources,
            planFor(SamplingProblem{64, 128256}).sources);
}

int64_t splitBlocks(const RoutinePlan &plan, int64_t rows, int64_t context) {
  return plan.routine.select(rows, true).launches.at(0).grid[1].evaluate({rows, rows, context});
}

TEST(CudaPlan, AttentionHasBlocksToSplitALongContextInAnyBatch) {
  const RoutinePlan plan = planFor(attention());
  EXPECT_EQ(splitBlocks(plan, 1, 64), 1);
  EXPECT_EQ(splitBlocks(plan, 1, 256), 4);
  EXPECT_EQ(splitBlocks(plan, 1, 8192), 33);
  for (const int64_t rows : {72, 256})
    for (const int64_t context : {256, 8192})
      EXPECT_EQ(splitBlocks(plan, rows, context), rows + 132);
  EXPECT_THAT(launched(plan, 256, true), ElementsAre("split_attention"));
}

/// A block takes one split of the keys of one KV head, for a run of queries. So where a run holds
/// all the tokens' queries, the cache is read once.
TEST(CudaPlan, AFewTokensReadTheirContextOnceAndWithTheWholeGpu) {
  struct Case {
    int64_t heads, kvHeads, headDim;
    DataType cacheType = BF16;
    bool picked = false;
  };
  for (const Case each : {Case{32, 8, 128}, Case{32, 8, 128, I8}, Case{32, 4, 128}, Case{64, 8, 64},
                          Case{32, 32, 128}, Case{4, 1, 256, F8, true}}) {
    SCOPED_TRACE(fmt::format("{} heads on {}", each.heads, each.kvHeads));
    AttentionProblem problem{2048,       256,          32768,        2048,
                             each.heads, each.kvHeads, each.headDim, each.cacheType};
    problem.widenedType = BF16;
    problem.picked = each.picked;
    const RoutinePlan plan = planFor(problem);
    for (const int64_t tokens : {2, 16}) {
      ASSERT_THAT(launched(plan, tokens), ElementsAre("split_flash_attention", "merge_splits"));
      const Launch &launch = plan.routine.select(tokens, false).launches[0];
      const auto blocks = [&](int axis) { return launch.grid[axis].evaluate({tokens, 1, 32768}); };
      const int64_t queriesPerRun = launch.threads / 32 * 16;
      EXPECT_THAT(plan.sources[launch.module],
                  HasSubstr(fmt::format(".queriesPerRun = {}}}", queriesPerRun)));
      EXPECT_LE(tokens * each.heads / each.kvHeads, queriesPerRun);
      EXPECT_EQ(blocks(0) * blocks(2), each.kvHeads);
      EXPECT_GE(blocks(0) * blocks(1), 132);
      EXPECT_LE(blocks(0) * (blocks(1) - 1), 3 * 132);
    }
    EXPECT_LE(plan.routine.scratchBytes, 32 << 20);
  }
  EXPECT_THAT(launched(planFor(attention()), 33),
              ElementsAre("split_flash_attention", "merge_splits", "flash_attention"));
}

TEST(CudaPlan, AFewTokensReadEachWeightOnceInEveryEncoding) {
  for (const MatmulProblem &problem : {down(), quantized(down(), I8), encoded(down())})
    for (const int64_t rows : {2, 8, 16}) {
      const RoutinePlan plan = planFor(problem);
      const Launch &launch = plan.routine.select(rows, false).launches[0];
      EXPECT_THAT(launch.name, testing::AnyOf("few_row_matmul", "tile_matmul", "strip_matmul"));
      // Blocks that shared a weight would be those of further rows.
      for (const Extent &blocks : launch.grid)
        EXPECT_EQ(blocks.evaluate({.rows = rows}), blocks.evaluate({.rows = 1}));
    }
}

TEST(CudaPlan, AttentionWithOneKvHeadStillFillsTheGpu) {
  AttentionProblem problem = attention();
  problem.heads = 8;
  problem.kvHeads = 1;
  EXPECT_EQ(splitBlocks(planFor(problem), 1, 8192), 128);
}

TEST(CudaPlan, ExpertsAreSortedOnceAssignmentsWouldShareThem) {
  const RoutinePlan plan = planFor(experts());
  EXPECT_THAT(launched(plan, 2), ElementsAre("row_matmul"));
  EXPECT_THAT(launched(plan, 3), ElementsAre("sort_assignments", "grouped_tile_matmul"));
  EXPECT_THAT(launched(plan, 33), ElementsAre("sort_assignments", "grouped_matmul"));
}

TEST(CudaPlan, BlocksOfANarrowExpertMatmulShareTheirInput) {
  const auto firstAxis = [](int64_t columns) {
    GroupedMatmulProblem problem = experts();
    problem.columns = columns;
    return planFor(problem).routine.variants.back().launches.back().grid[0].evaluate(
        {.rows = 2048});
  };
  EXPECT_EQ(firstAxis(1536), 1536 / 128);
  EXPECT_EQ(firstAxis(28672), 2 * 2048 / 128 + 8);
}

TEST(CudaPlan, QuantizedWeightsAreWidenedInMemoryOnlyForManyRows) {
  const RoutinePlan plan = planFor(quantized(down(), I8));
  EXPECT_THAT(launched(plan, 1), ElementsAre("row_matmul"));
  EXPECT_THAT(launched(plan, 64), ElementsAre("tile_matmul", "finish_sums"));
  EXPECT_THAT(launched(plan, 256), ElementsAre("tile_matmul"));
  EXPECT_THAT(launched(plan, 257), ElementsAre("widen_weights", kCublasMatmul, "finish_sums"));

  MatmulProblem head = quantized(down(), I8);
  head.columns = 128256;
  EXPECT_EQ(planFor(head).routine.scratchBytes, 0);
}

TEST(CudaPlan, StripsAreWidenedInMemoryOnlyForManyRows) {
  const RoutinePlan plan = planFor(encoded(gateAndUp()));
  EXPECT_THAT(launched(plan, 1), ElementsAre("strip_matmul"));
  EXPECT_THAT(launched(plan, 256), ElementsAre("norm_rows", "strip_matmul"));
  EXPECT_THAT(launched(plan, 257),
              ElementsAre("norm_rows", "widen_strips", kCublasMatmul, "finish_sums"));
  EXPECT_THAT(launched(planFor(encoded(down())), 64), ElementsAre("strip_matmul", "finish_sums"));

  const RoutinePlan grouped = planFor(encoded(experts()));
  EXPECT_THAT(launched(grouped, 2), ElementsAre("expert_strip_matmul"));
  EXPECT_THAT(launched(grouped, 2048), ElementsAre("sort_assignments", "grouped_strip_matmul"));
}

TEST(CudaPlan, StripsFitEveryAmpereGpuHoweverTheyAreTuned) {
  struct Strips : Chooser {
    int64_t count = 0;
    int64_t choose(const Choice &) override { return count; }
  } strips;
  for (const char *name : {"int4.g32.f16", "int6.g256.s16.f16", "int8.g32.s32.f32.offsets"})
    for (const DataType type : {BF16, F32})
      for (strips.count = 0; strips.count <= 8; ++strips.count) {
        MatmulProblem problem = encoded(gateAndUp(), name);
        problem.sizeK = 8192;
        problem.widenedType = type;
        problem.tuning = {&strips};
        const RoutinePlan plan = planFor(problem, 80);
        for (const Variant &variant : plan.routine.variants)
          for (const Launch &launch : variant.launches)
            EXPECT_LE(launch.sharedBytes, 99 * 1024) << name << " at " << variant.maxRows;
      }
}

TEST(CudaPlan, CodeForSm80FitsEveryAmpereGpu) {
  AttentionProblem wide = attention();
  wide.headDim = 256;
  AttentionProblem latent = attention(), largeGroup = attention();
  latent.headDim = kMaxHeadDim;
  largeGroup.kvHeads = 4;
  for (const RoutinePlan &plan :
       {planFor(attention(), 80), planFor(wide, 80), planFor(latent, 80), planFor(largeGroup, 80),
        planFor(experts(), 80), planFor(quantized(down(), I8), 80)})
    for (const Variant &variant : plan.routine.variants)
      for (const Launch &launch : variant.launches) {
        EXPECT_LE(launch.sharedBytes, 99 * 1024) << launch.name;
        EXPECT_FALSE(launch.dependent) << launch.name;
      }
}

TEST(CudaPlan, TilesFollowTheSharedMemoryOfTheArchitecture) {
  const auto sharedBytes = [](int capability) {
    return planFor(experts(), capability).routine.variants.back().launches.back().sharedBytes;
  };
  for (const int capability : {80, 86, 89, 120, 121})
    EXPECT_LE(sharedBytes(capability), 99 * 1024) << capability;
  for (const int capability : {90, 100, 103, 110})
    EXPECT_GT(sharedBytes(capability), 99 * 1024) << capability;
}

TEST(CudaPlan, AttentionBackwardForSm80FitsEveryAmpereGpu) {
  for (int64_t headDim = 8; headDim <= 256; headDim += 8) {
    const RoutinePlan plan = trainingPlanFor(packedAttention(true, headDim), 80);
    for (const Launch &launch : plan.routine.variants.at(0).launches)
      EXPECT_LE(launch.sharedBytes, 99 * 1024) << launch.name << " at " << headDim;
  }
}

TEST(CudaPlan, LogitsOfALargeStepExistOnlyInChunks) {
  for (const RoutinePlan &plan :
       {trainingPlanFor(headLoss()), makeHopperTrainingKernelLibrary()->plan(headLoss())})
    EXPECT_LE(plan.routine.scratchBytes, int64_t{1} << 30);
}

TEST(CudaPlan, HopperRunsAnEpilogueBesideAMatmulOfFullWaves) {
  const RoutinePlan plan = makeHopperKernelLibrary()->plan(wideGateAndUp());
  EXPECT_THAT(launched(plan, 2048), ElementsAre("norm_rows", "warpgroup_matmul"));
  EXPECT_THAT(launched(plan, 256), ElementsAre("norm_rows", kCublasMatmul, "matmul_epilogue"));
  EXPECT_THAT(launched(planFor(wideGateAndUp()), 2048),
              ElementsAre("norm_rows", kCublasMatmul, "matmul_epilogue"));
}

TEST(CudaPlan, AllParametersShareTheOptimizersSources) {
  EXPECT_EQ(trainingPlanFor(SquareSumProblem{7}).sources,
            trainingPlanFor(SquareSumProblem{1 << 28}).sources);
  EXPECT_EQ(trainingPlanFor(AdamWProblem{7, BF16}).sources,
            trainingPlanFor(AdamWProblem{1 << 28, BF16}).sources);
}

class CudaCompilation : public testing::Test {
protected:
  void SetUp() override {
    if (const std::string error = compileWithNvrtc("", 90).error; error.starts_with("cannot load"))
      GTEST_SKIP() << error;
  }
};

void expectSoundCode(const RoutinePlan &plan) {
  for (const std::string &source : plan.sources) {
    SCOPED_TRACE(source);
    const CudaBinary binary = compileWithNvrtc(source, 90);
    ASSERT_EQ(binary.error, "");
    EXPECT_THAT(binary.log, HasSubstr(" 0 bytes stack frame, 0 bytes spill stores"));
    EXPECT_THAT(binary.log, Not(HasSubstr("warning")));
    EXPECT_THAT(binary.log, Not(HasSubstr("instructions are serialized")));
    EXPECT_NE(binary.ptx.find("griddepcontrol.wait"), std::string::npos);
    EXPECT_EQ(binary.ptx.find("ld.global.nc"), std::string::npos);
  }
}

TEST_F(CudaCompilation, HotKernelsWaitAndNeitherSpillNorLoadIncoherently) {
  for (const RoutinePlan &plan : {planFor(wideGateAndUp()), planFor(down()), planFor(attention()),
                                  planFor(experts()), planFor(RoutingProblem{64, 8, 2})})
    expectSoundCode(plan);
}

TEST_F(CudaCompilation, AttentionToCodesWaitsAndNeitherSpillsNorLoadsIncoherently) {
  AttentionProblem problem = attention();
  problem.widenedType = std::exchange(problem.cacheType, I8);
  expectSoundCode(planFor(problem));
}

TEST_F(CudaCompilation, AttentionOfAFewTokensDoesNotSpillAtAnyShapeOfBlock) {
  for (const auto &[group, headDim] : {std::pair{4, 64}, {8, 64}, {8, 128}, {8, 256}, {128, 576}}) {
    AttentionProblem problem{32, 8, 8192, 512, group, 1, headDim, BF16, 0.088F};
    problem.picked = true;
    expectSoundCode({.sources = {planFor(problem).sources.at(0)}});
  }
}

TEST_F(CudaCompilation, JoinedKernelsWaitAndNeitherSpillNorLoadIncoherently) {
  // The shapes are Qwen3-30B-A3B's.
  const CudaSources sources(90);
  MatmulProblem router = gateAndUp();
  router.columns = 128;
  router.sizeK = 2048;
  expectSoundCode(planCudaRouter(router, {8, 128, 8, true}, sources).value());
  expectSoundCode(
      planCudaMixedExperts({8, 128, 8, 2048, 768, true, BF16}, true,
                           [](const GroupedMatmulProblem &mixed) { return planFor(mixed); })
          .value());
  expectSoundCode(planCudaOptimizer(std::vector(kMostSquareSums, SquareSumProblem{7}), sources));
  expectSoundCode(planCudaOptimizer(std::vector(kMostAdamWs, AdamWProblem{7, BF16}), sources));
}

TEST_F(CudaCompilation, RowMatmulsDoNotSpillAtAnyK) {
  for (const int64_t sizeK : {768, 2048, 8192, 11008, 16384, 28672})
    for (MatmulProblem problem : {gateAndUp(), down()}) {
      if (problem.norm != NormKind::None && sizeK > 8192)
        continue;
      problem.maxRows = 1;
      problem.sizeK = sizeK;
      for (const RoutinePlan &plan : {planFor(problem), planFor(quantized(problem, I8))}) {
        EXPECT_THAT(launched(plan, 1), ElementsAre("row_matmul"));
        expectSoundCode(plan);
      }
    }
}

TEST_F(CudaCompilation, QuantizedKernelsWaitAndNeitherSpillNorLoadIncoherently) {
  for (const RoutinePlan &plan :
       {planFor(quantized(gateAndUp(), I8)), planFor(quantized(down(), F8)),
        planFor(quantized(experts(), I8))})
    expectSoundCode(plan);
}

TEST_F(CudaCompilation, StripKernelsWaitAndNeitherSpillNorLoadIncoherently) {
  MatmulProblem decode = encoded(down(), "int6.g256.s16.f16");
  decode.maxRows = 8;
  for (const RoutinePlan &plan : {planFor(encoded(wideGateAndUp())), planFor(decode),
                                  planFor(encoded(experts(), "fp4.g32.bf16"))})
    expectSoundCode(plan);
}

TEST_F(CudaCompilation, TrainingKernelsWaitAndNeitherSpillNorLoadIncoherently) {
  for (const int64_t headDim : {64, 128})
    for (const bool backward : {false, true})
      expectSoundCode(trainingPlanFor(packedAttention(backward, headDim)));
  for (const RoutinePlan &plan :
       {trainingPlanFor(headLoss()), trainingPlanFor(AdamWProblem{4096, BF16}),
        trainingPlanFor(GroupedOuterProductProblem{2048, 8, 2, 14336, 4096, false, BF16, true})})
    expectSoundCode(plan);
}

TEST_F(CudaCompilation, HoppersKernelsNeitherSpillNorMultiplyInTurn) {
  const auto training = makeHopperTrainingKernelLibrary();
  for (const int64_t headDim : {64, 128})
    for (const bool backward : {false, true})
      expectSoundCode(training->plan(packedAttention(backward, headDim)));
  expectSoundCode(training->plan(headLoss()));
  for (const RoutinePlan &plan : {makeHopperKernelLibrary()->plan(wideGateAndUp()),
                                  makeHopperKernelLibrary()->plan(attention())})
    for (const std::string &source : plan.sources)
      if (source.starts_with(kUsesHopper))
        expectSoundCode({.sources = {source}});
}

TEST_F(CudaCompilation, CodeForSm80HasNoDependentLaunch) {
  for (const std::string &source : planFor(down(), 80).sources) {
    const CudaBinary binary = compileWithNvrtc(source, 80);
    ASSERT_EQ(binary.error, "");
    EXPECT_TRUE(binary.cubin.starts_with("\177ELF"));
    EXPECT_EQ(binary.ptx.find("griddepcontrol"), std::string::npos);
  }
}

TEST_F(CudaCompilation, ErrorsNameTheirCause) {
  EXPECT_THAT(compileWithNvrtc("int broken = missing;", 90).error, HasSubstr("\"missing\""));
  EXPECT_THAT(compileWithNvrtc("", 7).error, HasSubstr("cannot compile for sm_7 "));
}

} // namespace
} // namespace llmc::test
