#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Passes.h"
#include "dialects/Transformer/Formula.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_SPLITLOSS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// Whether a matmul with split rows leads to `logits`, column by column.
bool isSplit(Value logits, const Mesh &mesh) {
  SetVector<Value> sources;
  sources.insert(logits);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (auto head = dyn_cast_if_present<LinearOp>(op)) {
      const RankedTensorType matrix = head.getWeight().getType();
      const unsigned outputs = head.getTransposed() ? 1 : 0;
      if (Sharding::of(head.getWeight(), mesh).localType(matrix).getDimSize(outputs) !=
          matrix.getDimSize(outputs))
        return true;
    } else if (op && (isElementwise(op) || op->hasTrait<Columnwise>())) {
      sources.insert_range(op->getOperands());
    }
  }
  return false;
}

/// The softmax of one tensor of logits. Only each row's statistics are kept: all else is stated
/// anew for each use, so that it fuses there.
class Softmax {
public:
  Softmax(ImplicitLocOpBuilder &builder, Value logits)
      : builder_(builder), logits_(logits),
        peak_(ReduceOp::create(builder, Reduction::Max, logits)),
        total_(ReduceOp::create(builder, Reduction::Sum, shifted().apply<math::ExpOp>())) {}

  /// Of shape ?x?x1, which is laid out as ?x? is.
  Value logprobs(Value targets) {
    const Term picked(builder_,
                      ReduceOp::create(builder_, Reduction::Sum, atTargets(shifted(), targets)));
    return picked - Term(builder_, total_).apply<math::LogOp>();
  }

  Value gradient(Value ofLogprobs, Value targets) {
    const Term exponentials = shifted().apply<math::ExpOp>();
    const Term shares = exponentials / spread(total_);
    const Term slope = atTargets(shares.constant(1), targets) - shares;
    return slope * spread(ofLogprobs);
  }

private:
  Term spread(Value value) {
    return {builder_, BroadcastOp::create(builder_, logits_.getType(), value)};
  }
  Term shifted() { return Term(builder_, logits_) - spread(peak_); }

  /// f32 holds every id exactly.
  Term atTargets(Term values, Value targets) {
    const Type f32 = builder_.getF32Type();
    const Value columns =
        spread(ColumnIdsOp::create(builder_, RankedTensorType::get(lastSize(logits_), f32)));
    const Value wanted =
        spread(arith::SIToFPOp::create(builder_, tensorType(targets).clone(f32), targets));
    return values.where(columns, arith::CmpFPredicate::OEQ, wanted);
  }

  ImplicitLocOpBuilder &builder_;
  Value logits_, peak_, total_;
};

void spellOut(LogprobOp logprob) {
  ImplicitLocOpBuilder builder(logprob.getLoc(), logprob);
  const auto users = llvm::to_vector(logprob.getLogits().getUsers());
  auto function = logprob->getParentOfType<func::FuncOp>();
  Softmax softmax(builder, logprob.getLogits());
  logprob.replaceAllUsesWith(softmax.logprobs(logprob.getTargets()));
  for (Operation *user : users)
    if (auto gradient = dyn_cast<LogprobGradientOp>(user)) {
      builder.setInsertionPoint(gradient);
      gradient.replaceAllUsesWith(softmax.gradient(gradient.getGradient(), gradient.getTargets()));
    }
  eraseDeadOps(function.front());
  updateSignature(function);
}

struct SplitLoss : impl::SplitLossBase<SplitLoss> {
  void runOnOperation() override {
    const Mesh mesh = meshOf(getOperation());
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (LogprobOp logprob : llvm::to_vector(function.getOps<LogprobOp>()))
        if (isSplit(logprob.getLogits(), mesh))
          spellOut(logprob);
  }
};

} // namespace
} // namespace llmc
