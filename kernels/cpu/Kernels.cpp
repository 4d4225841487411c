#include "kernels/cpu/Kernels.h"

#include "kernels/cpu/TrainingWords.h"

namespace llmc::cpu {

const Kernel *findKernel(std::string_view name) {
  static constexpr Kernel kKernels[] = {
      {kProductKernel, runProduct, kWordCount<ProductWords>, true},
      {kGroupedProductKernel, runGroupedProduct, kWordCount<GroupedProductWords>, true},
      {kAttentionKernel, runAttention, kWordCount<AttentionWords>, false},
      {kSamplingKernel, runSampling, kWordCount<SamplingWords>, false},
      {kRoutingKernel, runRouting, kWordCount<RoutingWords>, false},
      {kInterleaveKernel, runInterleave, kWordCount<InterleaveWords>, false},
      {kTransposedProductKernel, runTransposedProduct, kWordCount<TransposedProductWords>, true},
      {kGroupedTransposedProductKernel, runGroupedTransposedProduct,
       kWordCount<GroupedProductWords>, true},
      {kOuterProductKernel, runOuterProduct, kWordCount<OuterProductWords>, false},
      {kGroupedOuterProductKernel, runGroupedOuterProduct, kWordCount<GroupedOuterProductWords>,
       false},
      {kColumnSumKernel, runColumnSum, kWordCount<ColumnSumWords>, false},
      {kScatterKernel, runScatter, kWordCount<ScatterWords>, false},
      {kPackedAttentionKernel, runPackedAttention, kWordCount<PackedAttentionWords>, false},
      {kAttentionGradientKernel, runAttentionGradient, kWordCount<AttentionGradientWords>, false},
      {kHeadLossKernel, runHeadLoss, kWordCount<HeadLossWords>, false},
      {kSquareSumKernel, runSquareSum, kWordCount<SquareSumWords>, false},
      {kAdamWKernel, runAdamW, kWordCount<AdamWWords>, false},
  };
  for (const Kernel &kernel : kKernels)
    if (kernel.name == name)
      return &kernel;
  return nullptr;
}

} // namespace llmc::cpu
