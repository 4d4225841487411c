// What released artifacts rely on the runtime for. A failure here means that they would break, so
// nothing below is ever edited: new names, arguments and values are added beside it.
#include "kernels/abi/Collective.h"
#include "kernels/abi/LibraryCalls.h"
#include "kernels/abi/Routine.h"
#include "kernels/cpu/Kernels.h"
#include "kernels/cpu/TrainingArguments.h"

#include <gtest/gtest.h>

namespace llmc::cpu {
namespace {

/// p is a pointer; i and d are an integer and a float of 8 bytes, and w and f of 4.
template <typename Field>
constexpr char letterOf() {
  static_assert(std::is_scalar_v<Field> && (sizeof(Field) == 4 || sizeof(Field) == 8));
  if (std::is_pointer_v<Field>)
    return 'p';
  if (std::is_floating_point_v<Field>)
    return sizeof(Field) == 8 ? 'd' : 'f';
  return sizeof(Field) == 8 ? 'i' : 'w';
}

/// A letter for each field, and a ? wherever the fields do not fill `whole` in this order.
template <typename Whole, typename... Fields>
std::string layoutOf(const Whole &whole, const Fields &...fields) {
  const auto *start = reinterpret_cast<const char *>(&whole), *next = start;
  std::string letters;
  const auto add = [&]<typename Field>(const Field &field) {
    letters += reinterpret_cast<const char *>(&field) == next ? letterOf<Field>() : '?';
    next += sizeof(Field);
  };
  (add(fields), ...);
  return next == start + sizeof(Whole) ? letters : letters + '?';
}

/// Whether the values are 0, 1, 2 and so on.
template <typename... Values>
bool countFromZero(Values... values) {
  int64_t next = 0;
  return ((static_cast<int64_t>(values) == next++) && ...);
}

/// `name` must run `run`, on arguments of that `layout` and then, if it has an epilogue, its
/// operands.
void expectKernel(std::string_view name, decltype(Kernel::run) run, const std::string &layout,
                  std::string_view frozen, bool hasEpilogue = false) {
  SCOPED_TRACE(name);
  EXPECT_EQ(layout, frozen);
  const Kernel *kernel = findKernel(name);
  ASSERT_NE(kernel, nullptr);
  EXPECT_EQ(kernel->run, run);
  EXPECT_EQ(kernel->fixedArguments, frozen.size());
  EXPECT_EQ(kernel->hasEpilogue, hasEpilogue);
}

TEST(FrozenInterface, Matmuls) {
  const MatmulArguments p{};
  expectKernel("cpu.product", runMatmul,
               layoutOf(p, p.input, p.weight, p.normalized, p.rows, p.columns, p.sizeK,
                        p.weightType, p.method.kind, p.method.fetchBytes, p.method.panelBytes,
                        p.norm.kind, p.norm.gain, p.norm.shift, p.norm.epsilon, p.norm.gainOffset,
                        p.epilogue.form, p.epilogue.function, p.epilogue.operandCount),
               "pppiiiiiiiippddipi", true);
  const TransposedMatmulArguments t{};
  expectKernel("cpu.transposed_product", runTransposedMatmul,
               layoutOf(t, t.input, t.weight, t.rows, t.columns, t.sizeK, t.weightType,
                        t.epilogue.form, t.epilogue.function, t.epilogue.operandCount),
               "ppiiiiipi", true);
  const OuterProductArguments o{};
  expectKernel("cpu.outer_product", runOuterProduct,
               layoutOf(o, o.gradient, o.input, o.output, o.rows, o.columns, o.sizeK, o.accumulate),
               "pppiiii");

  EXPECT_TRUE(countFromZero(EpilogueArguments::kCall, EpilogueArguments::kStore,
                            EpilogueArguments::kAddResidual));
  EXPECT_TRUE(countFromZero(NormArguments::kNone, NormArguments::kRms, NormArguments::kLayer));
  EXPECT_TRUE(countFromZero(MatmulMethod::kEither, MatmulMethod::kStreamed, MatmulMethod::kPacked));
  static_assert(std::is_same_v<EpilogueFunction,
                               void (*)(void *const *, int64_t, int64_t, int64_t, const float *)>);
}

TEST(FrozenInterface, Experts) {
  const RoutingArguments r{};
  expectKernel(
      "cpu.routing", runRouting,
      layoutOf(r, r.logits, r.weights, r.chosenExperts, r.rows, r.experts, r.chosen, r.renormalize),
      "pppiiii");
  const GroupedMatmulArguments g{};
  const std::string grouped =
      layoutOf(g, g.input, g.weight, g.assignmentExperts, g.order, g.rows, g.experts, g.chosen,
               g.columns, g.sizeK, g.assignmentsPerInput, g.weightType, g.epilogue.form,
               g.epilogue.function, g.epilogue.operandCount);
  expectKernel("cpu.grouped_product", runGroupedMatmul, grouped, "ppppiiiiiiiipi", true);
  expectKernel("cpu.grouped_transposed_product", runGroupedTransposedMatmul, grouped,
               "ppppiiiiiiiipi", true);
  const GroupedOuterProductArguments o{};
  expectKernel("cpu.grouped_outer_product", runGroupedOuterProduct,
               layoutOf(o, o.gradient, o.input, o.assignmentExperts, o.output, o.order, o.rows,
                        o.experts, o.chosen, o.columns, o.sizeK, o.assignmentsPerInput,
                        o.accumulate),
               "pppppiiiiiii");
}

TEST(FrozenInterface, Attention) {
  const AttentionArguments a{};
  expectKernel("cpu.attention", runAttention,
               layoutOf(a, a.query, a.keys, a.values, a.positions, a.batchSlots, a.starts,
                        a.blockTable, a.output, a.runs, a.partials, a.rows, a.sequences,
                        a.pagesPerBatchSlot, a.heads, a.kvHeads, a.headDim, a.cacheType, a.window,
                        a.scale, a.softCap),
               "ppppppppppiiiiiiiidd");
  const auto withShape = [](const auto &arguments, const auto &...first) {
    const PackedAttentionShape &s = arguments.shape;
    return layoutOf(arguments, first..., s.rows, s.sequences, s.heads, s.kvHeads, s.headDim,
                    s.window, s.scale, s.softCap);
  };
  const PackedAttentionArguments p{};
  expectKernel(
      "cpu.packed_attention", runPackedAttention,
      withShape(p, p.query, p.key, p.value, p.positions, p.starts, p.output, p.logSumExp, p.runs),
      "ppppppppiiiiiidd");
  const AttentionGradientArguments g{};
  expectKernel("cpu.attention_gradient", runAttentionGradient,
               withShape(g, g.query, g.key, g.value, g.positions, g.starts, g.output, g.logSumExp,
                         g.outputGradient, g.queryGradient, g.keyGradient, g.valueGradient,
                         g.partials),
               "ppppppppppppiiiiiidd");
  EXPECT_EQ(kPageSize, 16);
}

TEST(FrozenInterface, Sampling) {
  const SamplingArguments w{};
  expectKernel("cpu.sampling", runSampling,
               layoutOf(w, w.logits, w.settings, w.seenTokens, w.lastTokens, w.picked, w.candidates,
                        w.spare, w.rows, w.vocabulary),
               "pppppppii");
  // A CUDA artifact's own code reads and writes these.
  const SamplingSettings s{};
  EXPECT_EQ(layoutOf(s, s.stream, s.draw, s.batchSlot, s.temperature, s.topK, s.topP, s.minP,
                     s.repetitionPenalty, s.candidates, s.minKept, s.bans),
            "iwwfwfffwww");
  const Candidate c{};
  EXPECT_EQ(layoutOf(c, c.token, c.score, c.key), "wff");
  EXPECT_EQ(kMaxCandidates, 256);
}

TEST(FrozenInterface, LossAndSums) {
  const HeadLossArguments h{};
  expectKernel("cpu.head_loss", runHeadLoss,
               layoutOf(h, h.input, h.weight, h.targets, h.lossWeights, h.logprobs, h.inputGradient,
                        h.weightGradient, h.scoredRows, h.logits, h.chunk, h.rows, h.chunkRows,
                        h.vocabulary, h.sizeK, h.accumulate, h.weightType, h.softCap),
               "ppppppppppiiiiiid");
  const ColumnSumArguments c{};
  expectKernel("cpu.column_sum", runColumnSum,
               layoutOf(c, c.input, c.output, c.rows, c.width, c.inputType, c.accumulate),
               "ppiiii");
  const ScatterArguments s{};
  expectKernel("cpu.scatter", runScatter,
               layoutOf(s, s.gradient, s.ids, s.output, s.rows, s.tableRows, s.width, s.accumulate),
               "pppiiii");
}

TEST(FrozenInterface, Optimizer) {
  const SquareSumArguments q{};
  expectKernel("cpu.square_sum", runSquareSum,
               layoutOf(q, q.gradient, q.settings, q.partials, q.elements, q.copies), "pppii");
  const AdamWArguments a{};
  expectKernel("cpu.adamw", runAdamW,
               layoutOf(a, a.weight, a.master, a.gradient, a.firstMoment, a.secondMoment,
                        a.settings, a.elements, a.weightType),
               "ppppppii");
  const OptimizerSettings s{};
  EXPECT_EQ(layoutOf(s, s.learningRate, s.beta1, s.beta2, s.epsilon, s.weightDecay,
                     s.maxGradientNorm, s.firstCorrection, s.secondCorrection, s.sumOfSquares),
            "ffffffffd");
}

TEST(FrozenInterface, Collectives) {
  EXPECT_STREQ(kCollectiveCall, "collective");
  const CollectiveArguments c{};
  EXPECT_EQ(
      layoutOf(c, c.input, c.output, c.kind, c.axes, c.count, c.elementBytes, c.type, c.offset),
      "iiiiiiii");
  using enum CollectiveKind;
  EXPECT_TRUE(countFromZero(AllReduce, AllReduceMax, AllGather, ReduceScatter, AllToAll));

  EXPECT_STREQ(kInterleavePartsKernel, "interleave_parts");
  const InterleaveArguments i{};
  expectKernel("cpu.interleave", runInterleave,
               layoutOf(i, i.input, i.output, i.rows, i.columns, i.runBytes), "ppiii");
}

TEST(FrozenInterface, CublasMatmul) {
  EXPECT_STREQ(kCublasMatmul, "cublaslt.product");
  const CublasMatmulArguments w{};
  const CublasMatrixArguments &a = w.inputLayout, &b = w.weightLayout, &c = w.outputLayout;
  EXPECT_EQ(layoutOf(w, w.input, w.weight, w.output, w.addend, w.rows, w.columns, w.sizeK,
                     w.inputType, w.outputType, a.offset, a.stride, a.transposed, b.offset,
                     b.stride, b.transposed, c.offset, c.stride, c.transposed, w.skippedRows,
                     w.skippedK),
            std::string(20, 'i'));
}

TEST(FrozenInterface, TypesAndSymbols) {
  using enum DataType;
  EXPECT_TRUE(countFromZero(F32, BF16, F16, I32, I8, F8));
  EXPECT_EQ(scalesOffset(3, 100), 512);
  EXPECT_EQ(matrixBytes(I8, 3, 100), 528);
  EXPECT_EQ(matrixBytes(I8, 3, 100, 2), 272);

  EXPECT_TRUE(countFromZero(Symbol::One, Symbol::Rows, Symbol::Sequences, Symbol::Context));
  using enum Argument::Kind;
  EXPECT_TRUE(countFromZero(Operand, Scratch, Counters, Bits, Size, Function));
  EXPECT_EQ(kLibrary, -1);
}

/// An artifact has reserved its scratch by these, and a kernel that used more would overrun it.
TEST(FrozenInterface, ScratchSizes) {
  EXPECT_EQ(assignmentOrderSize(1000, 10), 1022);
  EXPECT_EQ(sizeof(QueryRun), 12U);
  EXPECT_EQ(kTileQueries, 64);
  EXPECT_EQ(mostQueryRuns(1000, 8), 1125);
  EXPECT_EQ(kMaxPartials, 128);
  EXPECT_EQ(kMaxSampledAtOnce, 16);
  EXPECT_EQ(kMaxKeyShares, 4);
  EXPECT_EQ(kMaxSquareSumParts, 256);
}

} // namespace
} // namespace llmc::cpu
