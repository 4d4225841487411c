#include "kernels/cpu/Kernels.h"

#include "kernels/cpu/TrainingArguments.h"

namespace llmc::cpu {

const Kernel *findKernel(std::string_view name) {
  static constexpr Kernel kKernels[] = {
      {kMatmulKernel, runMatmul, kArgumentCount<MatmulArguments>, true},
      {kGroupedMatmulKernel, runGroupedMatmul, kArgumentCount<GroupedMatmulArguments>, true},
      {kAttentionKernel, runAttention, kArgumentCount<AttentionArguments>, false},
      {kDeltaRuleKernel, runDeltaRule, kArgumentCount<DeltaRuleArguments>, false},
      {kSamplingKernel, runSampling, kArgumentCount<SamplingArguments>, false},
      {kRoutingKernel, runRouting, kArgumentCount<RoutingArguments>, false},
      {kInterleaveKernel, runInterleave, kArgumentCount<InterleaveArguments>, false},
      {kTransposedMatmulKernel, runTransposedMatmul, kArgumentCount<TransposedMatmulArguments>,
       true},
      {kGroupedTransposedMatmulKernel, runGroupedTransposedMatmul,
       kArgumentCount<GroupedMatmulArguments>, true},
      {kOuterProductKernel, runOuterProduct, kArgumentCount<OuterProductArguments>, false},
      {kGroupedOuterProductKernel, runGroupedOuterProduct,
       kArgumentCount<GroupedOuterProductArguments>, false},
      {kColumnSumKernel, runColumnSum, kArgumentCount<ColumnSumArguments>, false},
      {kScatterKernel, runScatter, kArgumentCount<ScatterArguments>, false},
      {kPackedAttentionKernel, runPackedAttention, kArgumentCount<PackedAttentionArguments>, false},
      {kAttentionGradientKernel, runAttentionGradient, kArgumentCount<AttentionGradientArguments>,
       false},
      {kDeltaRuleGradientKernel, runDeltaRuleGradient, kArgumentCount<DeltaRuleGradientArguments>,
       false},
      {kHeadLossKernel, runHeadLoss, kArgumentCount<HeadLossArguments>, false},
      {kSquareSumKernel, runSquareSum, kArgumentCount<SquareSumArguments>, false},
      {kAdamWKernel, runAdamW, kArgumentCount<AdamWArguments>, false},
  };
  for (const Kernel &kernel : kKernels)
    if (kernel.name == name)
      return &kernel;
  return nullptr;
}

} // namespace llmc::cpu
