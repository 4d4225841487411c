// The forward pass of flash attention, over a cache or over packed sequences.
#include "kernels/cuda/plan/CudaPlans.h"

#include <fmt/core.h>

namespace llmc {
namespace {

/// The members of a FlashAttentionShape, and the blocks that share a multiprocessor.
struct FlashBlock {
  int64_t warps, queryTiles, keys, stages, resident;
};

FlashBlock chooseBlock(const CudaAttentionShape &shape, bool warpgroups,
                       const CudaSources &sources) {
  const int64_t headDim = shape.headDim;
  if (headDim > 256)
    return {sources.hasLargeSharedMemory() ? 4 : 2, 1, 32, 1, 1};
  // Two tiles of queries halve a warp's reads of shared memory, where their results fit.
  // Fewer keys leave registers for their codes.
  const int64_t keys = isQuantized(shape.cacheType) && headDim > 64 ? 32 : 64;
  if (!warpgroups)
    return headDim <= 128 ? FlashBlock{4, 2, keys, 1, 2} : FlashBlock{4, 1, 32, 1, 2};
  // A warpgroup waits for its own matmuls, so it takes several to keep the tensor cores busy.
  if (headDim == 64)
    return {8, 1, 64, 2, 2};
  return headDim == 128 ? FlashBlock{4, 1, 64, 1, 3} : FlashBlock{4, 1, 64, 1, 2};
}

/// A run holds 16 tokens of a group of up to 8, and the next keys and values are always on their
/// way.
FlashBlock chooseFewQueryBlock(const CudaAttentionShape &shape, const CudaSources &sources) {
  if (shape.headDim > 128)
    return chooseBlock(shape, false, sources);
  if (shape.group <= 4)
    return {4, 1, shape.headDim <= 64 ? 64 : 32, 2, 3};
  if (shape.headDim <= 64)
    return {8, 1, 64, 2, 2};
  return {8, 1, sources.hasLargeSharedMemory() ? 64 : 32, 2, 1};
}

FlashAttentionPlan planBlocks(const CudaAttentionShape &shape, const FlashBlock &block,
                              bool warpgroups, CudaKernel kernel) {
  CudaAttentionShape values = shape;
  values.headDim = shape.flashValueDim();
  const int64_t queries = block.warps * block.queryTiles * 16;
  kernel.threads = block.warps * kWarpSize;
  kernel.residentBlocks = block.resident;
  kernel.sharedBytes = (queries + block.stages * block.keys) * shape.sharedRowBytes(warpgroups) +
                       block.stages * block.keys * values.sharedRowBytes(warpgroups);
  kernel.usesHopper = warpgroups;
  return {std::move(kernel),
          {Extent::constant(shape.kvHeads), countRuns(shape.group, queries),
           Extent::constant(shape.headDim / values.headDim)},
          fmt::format("FlashAttentionShape{{.attention = {}, .warpgroups = {}, .warps = {}, "
                      ".queryTiles = {}, .keys = {}, .stages = {}, .valueDim = {}}}",
                      shape.text(), warpgroups, block.warps, block.queryTiles, block.keys,
                      block.stages, values.headDim),
          queries};
}

std::string textOf(const PackedAttentionProblem::Columns &columns) {
  return fmt::format("{{{}, {}, {}, {}}}", columns.rowWidth, columns.query, columns.key,
                     columns.value);
}

} // namespace

std::string CudaAttentionShape::text() const {
  return fmt::format(
      "{{.kvHeads = {}, .group = {}, .headDim = {}, .scale = {}, .softCap = {}, "
      ".sinks = {}, .headValues = {}, .rescored = {}, .inputs = {}, .gradients = {}, "
      ".codes = CacheCodes::{}, .dropout = {}}}",
      kvHeads, group, headDim, cudaLiteral(scale), cudaLiteral(softCap), scores.sinks,
      scores.headValues, !scores.code.empty(), textOf(inputs), textOf(gradients),
      cacheType == DataType::I8   ? "Int8"
      : cacheType == DataType::F8 ? "Fp8"
                                  : "None",
      cudaLiteral(dropout));
}

int64_t CudaAttentionShape::flashValueDim() const {
  if (fitsTensorCores())
    return headDim;
  const int64_t blocks = ceilDiv(headDim, 256);
  return type != DataType::F32 && headDim % (16 * blocks) == 0 ? headDim / blocks : 0;
}

FlashAttentionPlan planFlashAttention(const CudaAttentionShape &shape, const CudaSources &sources,
                                      CudaKernel kernel) {
  const bool warpgroups = shape.fitsWarpgroups(sources);
  FlashAttentionPlan plan =
      planBlocks(shape, chooseBlock(shape, warpgroups, sources), warpgroups, std::move(kernel));
  plan.kernel.function += fmt::format("<{}>", plan.shape);
  return plan;
}

FlashAttentionPlan planFewQueryAttention(const CudaAttentionShape &shape,
                                         const CudaSources &sources, CudaKernel kernel) {
  return planBlocks(shape, chooseFewQueryBlock(shape, sources), false, std::move(kernel));
}

Extent countRuns(int64_t group, int64_t length) {
  // Each sequence, and the padding after them, may leave one run part-filled.
  return {{{Symbol::Rows, group, length}, {Symbol::Sequences}, {Symbol::One}}};
}

} // namespace llmc
