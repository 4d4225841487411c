// With a latent c, and a head's key K c and value V c:
//   query . (K c) = (K^T query) . c        sum of weight * (V c) = V (sum of weight * c)
#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Passes.h"
#include "kernels/problems/KernelLibrary.h"
#include "runtime/artifact/Notes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_ABSORBPROJECTIONS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

struct Expansion {
  LinearOp linear;
  WeightOp matrix;
  SliceOp key, value;     ///< Of each head's columns of `linear`.
  Value shared;           ///< The end of the key, which is the same in all heads. May be null.
  bool hasAddend = false; ///< Something is added to `linear`, as by an adapter.

  int64_t cachedWidth() { return lastSize(linear.getInput()) + (shared ? lastSize(shared) : 0); }
};

std::optional<Expansion> findExpansion(AttentionOp attention) {
  Expansion found;
  Value key = attention.getKey();
  if (auto joined = key.getDefiningOp<ConcatOp>(); joined && joined.getNumOperands() == 2) {
    auto repeated = joined.getOperand(1).getDefiningOp<BroadcastOp>();
    if (!repeated || !hasTokenAxes(repeated.getInput().getType(), 3) ||
        tokenWidth(repeated.getInput().getType()) != lastSize(repeated) ||
        lastSize(repeated.getInput()) != lastSize(repeated))
      return std::nullopt;
    found.shared = repeated.getInput();
    key = joined.getOperand(0);
  }
  found.key = key.getDefiningOp<SliceOp>();
  found.value = attention.getValue().getDefiningOp<SliceOp>();
  if (!found.key || !found.value || found.key.getInput() != found.value.getInput())
    return std::nullopt;
  auto heads = found.key.getInput().getDefiningOp<ReshapeOp>();
  if (!heads)
    return std::nullopt;
  auto sum = heads.getInput().getDefiningOp<arith::AddFOp>();
  found.hasAddend = sum != nullptr;
  found.linear = (sum ? sum.getLhs() : Value(heads.getInput())).getDefiningOp<LinearOp>();
  found.matrix = found.linear ? found.linear.getWeight().getDefiningOp<WeightOp>() : WeightOp();
  if (!found.matrix || found.linear.getTransposed() || found.matrix.getTransposed() ||
      found.matrix.getStoredRows() || found.matrix.getDepthwise() ||
      found.matrix.getReading() != WeightReading::Values ||
      attention.getKey().getType() != attention.getQuery().getType())
    return std::nullopt;
  // Both a key and a value are cached otherwise. Without a saving, the extra work buys nothing.
  const bool pays = found.cachedWidth() <= kMaxHeadDim &&
                    found.cachedWidth() < tokenWidth(attention.getKey().getType());
  return pays ? std::optional(found) : std::nullopt;
}

bool isSplitByHead(WeightOp matrix, int64_t heads) {
  const Mesh mesh = meshOf(matrix);
  const Sharding sharding = Sharding::of(matrix, mesh);
  return llvm::all_of(axesIn(sharding.cutAxes()), [&](int axis) {
    return heads % (sharding[axis] * sharding.ranksOn(axis)) == 0;
  });
}

/// Multiplies each head by the rows of the matrix that gave it `part`. A cut between heads means
/// the same in the stack as in the matrix, so the sharding is kept.
Value multiplyHeads(ImplicitLocOpBuilder &builder, Expansion &expansion, SliceOp part, Value input,
                    bool transposed) {
  const int64_t heads = tensorType(input).getDimSize(kTokenAxes);
  const int64_t outputs = transposed ? lastSize(expansion.matrix) : lastSize(part);
  auto stack = cast<WeightOp>(builder.clone(*expansion.matrix));
  stack.getResult().setType(stack.getType().clone({heads, outputs, lastSize(input)}));
  stack.setTransposed(transposed);
  stack.setFirstRow(part.getBegin());
  stack.setStoredRows(expansion.matrix.getType().getDimSize(0));
  stack.removeAxesAttr();
  // A scale belongs to a stored row, which the key's part now reads as a column.
  stack.removeEncodingAttr();
  stack.removeRoundingAttr();
  if (lastSize(input) * outputs % shardsOf(stack) != 0)
    stack->removeAttr(kShards);
  return HeadLinearOp::create(builder, expansion.linear.getLoc(),
                              withLastSize(input.getType(), outputs), input, stack);
}

void absorb(AttentionOp attention, Expansion expansion) {
  ImplicitLocOpBuilder builder(attention.getLoc(), attention);
  const auto asOneHead = [&](Value value) -> Value {
    return ReshapeOp::create(builder, value, ArrayRef<int64_t>{1, lastSize(value)});
  };
  const Value whole = attention.getQuery(), latent = expansion.linear.getInput();
  const int64_t own = lastSize(expansion.key);
  Value query = multiplyHeads(builder, expansion, expansion.key,
                              SliceOp::create(builder, whole, 0, own), /*transposed=*/true);
  Value cached = asOneHead(latent);
  if (expansion.shared) {
    const Value rest = SliceOp::create(builder, whole, own, lastSize(whole));
    query = ConcatOp::create(builder, ValueRange{query, rest});
    cached = ConcatOp::create(builder, ValueRange{cached, asOneHead(expansion.shared)});
  }

  auto onLatent = cast<AttentionOp>(builder.clone(*attention));
  onLatent->setOperands(0, 3, {query, cached, cached});
  onLatent.getResult().setType(tensorType(query));
  onLatent.setModelWidth(lastSize(whole) + lastSize(expansion.value));
  const Value mixed = SliceOp::create(builder, onLatent, 0, lastSize(latent));
  attention.replaceAllUsesWith(
      multiplyHeads(builder, expansion, expansion.value, mixed, /*transposed=*/false));
  noteFused(onLatent, kLatentAttention,
            fmt::format("a token keeps {} numbers for all heads", expansion.cachedWidth()));
}

struct AbsorbProjections : impl::AbsorbProjectionsBase<AbsorbProjections> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (isTraining(function))
        continue;
      for (AttentionOp attention : llvm::to_vector(function.getOps<AttentionOp>())) {
        const std::optional<Expansion> expansion = findExpansion(attention);
        if (!expansion)
          continue;
        if (expansion->hasAddend)
          noteNotFused(attention, kLatentAttention,
                       "an adapter or other sum changes its expansion");
        else if (isSplitByHead(expansion->matrix, attention.getType().getDimSize(kTokenAxes)))
          absorb(attention, *expansion);
        else
          noteNotFused(attention, kLatentAttention, "the layout splits its matrix within heads");
      }
      eraseDeadOps(function.front());
    }
  }
};

} // namespace
} // namespace llmc
