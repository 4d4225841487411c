#include "compiler/Cost/Shape.h"

#include "compiler/Analysis/Projection.h"
#include "compiler/Cost/Counts/Work.h"
#include "compiler/Cost/Parts.h"

using namespace mlir;

namespace llmc::cost {
using namespace transformer;
namespace {

Result<BlockShape> readBlock(func::FuncOp function, int64_t hidden) {
  auto attentions = function.getOps<AttentionOp>();
  if (!llvm::hasSingleElement(attentions))
    return fail("it needs one attention in each layer");
  AttentionOp attention = *attentions.begin();
  BlockShape block{.queryWidth = tokenWidth(attention.getQuery().getType()),
                   .keyWidth = tokenWidth(attention.getKey().getType()),
                   .window = attention.getTokenCost().window};

  std::map<Part, int64_t> multiplies;
  for (Operation &op :
       llvm::make_filter_range(function.getOps(), [](Operation &op) { return isMatmul(&op); })) {
    const Part part = *partOf(&op);
    multiplies[part] += cast<CostOpInterface>(op).getTokenCost().matrixFlops / 2;
    // The last of an MLP's matmuls is the one that narrows.
    if (part == Part::Mlp || part == Part::Experts)
      block.mlpWidth = lastSize(op.getOperand(0));
    if (auto matmul = dyn_cast<ExpertLinearOp>(op)) {
      block.experts = matmul.getWeight().getType().getDimSize(0);
      block.expertsPerToken = lastSize(matmul.getExperts());
    }
  }
  if (multiplies[Part::Projections] != 2 * hidden * (block.queryWidth + block.keyWidth))
    return fail("it needs plain query, key, value and output projections");

  const int64_t mlp = multiplies[Part::Mlp] + multiplies[Part::Experts];
  const int64_t matrix = hidden * block.mlpWidth * std::max<int64_t>(block.expertsPerToken, 1);
  block.gated = mlp == 3 * matrix;
  if (!block.gated && mlp != 2 * matrix)
    return fail("it needs one MLP of two or three matrices in each layer");
  return block;
}

} // namespace

Result<DecoderShape> readShape(ModuleOp module) {
  const SymbolTable functions(module);
  auto forward = functions.lookup<func::FuncOp>(kForward);
  DecoderShape shape{.vocabulary = tokenWidth(forward.getResultTypes()[0])};
  for (Operation &op : forward.getOps()) {
    if (!isMatmul(&op) && !isa<SequenceOpInterface>(op))
      continue;
    if (partOf(&op) != Part::Head || shape.hidden > 0)
      return fail("it needs every matmul but the head to be in a layer");
    shape.hidden = lastSize(op.getOperand(0));
  }
  if (shape.hidden == 0)
    return fail("it needs a head outside the layers");
  for (LayerOp layer : forward.getOps<LayerOp>()) {
    LLMC_ASSIGN(const BlockShape block,
                readBlock(functions.lookup<func::FuncOp>(layer.getCallee()), shape.hidden));
    shape.blocks.push_back(block);
  }
  return shape;
}

} // namespace llmc::cost
