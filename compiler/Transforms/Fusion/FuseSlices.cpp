#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Model.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Fusion/Regions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_FUSESLICES
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// The query, the key and the value come first among the operands, and among the gradients.
constexpr unsigned kSides = 3;
/// Of columns, so that kernels can move 16 bytes at a time.
constexpr int64_t kAlignment = 8;

template <typename Op>
Op onlyUser(Value value) {
  return value.hasOneUse() ? dyn_cast<Op>(*value.user_begin()) : Op();
}

/// Erases the op if nothing uses it, and then its producers in the same way.
void eraseIfDead(Operation *first) {
  SetVector<Operation *> pending;
  pending.insert(first);
  while (!pending.empty()) {
    Operation *op = pending.pop_back_val();
    if (!isOpTriviallyDead(op))
      continue;
    for (const Value operand : op->getOperands())
      if (Operation *producer = operand.getDefiningOp())
        pending.insert(producer);
    op->erase();
  }
}

/// Gives `attention` its own copies of the views by which it reads one array, and returns them.
SmallVector<Operation *> takeInputViews(Operation *attention) {
  SmallVector<SliceOp> slices;
  for (const Value heads : attention->getOperands().take_front(kSides)) {
    auto reshape = heads.getDefiningOp<ReshapeOp>();
    auto slice = reshape ? reshape.getInput().getDefiningOp<SliceOp>() : SliceOp();
    if (!slice || tokenShape(slice.getType()).size() != 1 || slice.getBegin() % kAlignment != 0 ||
        lastSize(slice.getInput()) % kAlignment != 0 ||
        (!slices.empty() && slice.getInput() != slices[0].getInput()))
      return {};
    slices.push_back(slice);
  }
  OpBuilder builder(attention);
  SmallVector<Operation *> views;
  for (auto [slice, heads] : llvm::zip(slices, attention->getOpOperands())) {
    Operation *shared = heads.get().getDefiningOp();
    Operation *cut = builder.clone(*slice), *reshape = builder.clone(*shared);
    reshape->setOperand(0, cut->getResult(0));
    heads.set(reshape->getResult(0));
    eraseIfDead(shared);
    views.append({cut, reshape});
  }
  return views;
}

/// The gradient of a slice: `part`, with zeros around it.
struct Padded {
  ReshapeOp part;
  ConcatOp whole;
  int64_t begin = 0;
};

std::optional<Padded> paddedFrom(Value heads) {
  auto part = onlyUser<ReshapeOp>(heads);
  auto whole = part ? onlyUser<ConcatOp>(part) : ConcatOp();
  if (!whole || tokenShape(part.getType()).size() != 1 || lastSize(part) % kAlignment != 0)
    return std::nullopt;
  Padded padded{part, whole};
  int64_t column = 0;
  for (const Value input : whole.getInputs()) {
    if (input == part.getResult())
      padded.begin = column;
    else if (auto splat = input.getDefiningOp<SplatOp>(); !splat || !splat.getValue().isZero())
      return std::nullopt;
    column += lastSize(input);
  }
  return padded;
}

/// Where the three gradients are padded and added, and so lie side by side, makes that one concat.
/// Returns it and the views before it.
SmallVector<Operation *> joinGradients(AttentionGradientOp attention) {
  SmallVector<Padded> sides;
  SetVector<arith::AddFOp> sums;
  for (const Value heads : attention.getResults()) {
    std::optional<Padded> padded = paddedFrom(heads);
    if (!padded || !onlyUser<arith::AddFOp>(padded->whole))
      return {};
    sides.push_back(*padded);
    sums.insert(onlyUser<arith::AddFOp>(padded->whole));
  }
  if (sums.size() != kSides - 1)
    return {};
  arith::AddFOp inner = sums[0], total = sums[1];
  if (total->isBeforeInBlock(inner))
    std::swap(inner, total);
  if (onlyUser<arith::AddFOp>(inner) != total)
    return {};

  llvm::sort(sides,
             [](const Padded &left, const Padded &right) { return left.begin < right.begin; });
  SmallVector<Operation *> ops;
  SmallVector<Value> parts;
  int64_t end = 0;
  for (Padded &side : sides) {
    if (side.begin != std::exchange(end, end + lastSize(side.part)))
      return {};
    ops.push_back(side.part);
    parts.push_back(side.part);
  }
  if (end != lastSize(total))
    return {};
  ImplicitLocOpBuilder builder(attention.getLoc(), total);
  ops.push_back(ConcatOp::create(builder, parts));
  total->replaceAllUsesWith(ops.back());
  eraseIfDead(total);
  return ops;
}

struct FuseSlices : impl::FuseSlicesBase<FuseSlices> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      const auto attentions =
          llvm::filter_to_vector(llvm::make_pointer_range(function.getOps()),
                                 llvm::IsaPred<PackedAttentionOp, AttentionGradientOp>);
      for (Operation *attention : attentions) {
        SmallVector<Operation *> ops = {attention};
        ops.append(takeInputViews(attention));
        if (auto gradient = dyn_cast<AttentionGradientOp>(attention))
          ops.append(joinGradients(gradient));
        if (ops.size() == 1)
          continue;
        noteFused(attention, "slices+attention", "queries, keys and values stay in one array");
        fuse(ops, FusionKind::Library);
      }
    }
  }
};

} // namespace
} // namespace llmc
