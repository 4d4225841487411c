#include "compiler/Transforms/Sharding/Vocabulary.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "dialects/Transformer/Formula.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// Finite, so that a rank that has nothing but padding makes no NaN.
constexpr double kMaskedLogit = -1e30;

bool isTable(WeightOp weight) {
  return llvm::all_of(weight->getUsers(), llvm::IsaPred<EmbeddingOp>);
}

/// Padding is zeros, and no mask undoes the NaN that a logarithm or a divisor makes of them.
bool keepsPaddingFinite(Operation *op) {
  if (auto quotient = dyn_cast<arith::DivFOp>(op)) {
    auto spread = quotient.getRhs().getDefiningOp<BroadcastOp>();
    return spread ? tokenWidth(spread.getInput().getType()) == 1
                  : isa_and_present<SplatOp>(quotient.getRhs().getDefiningOp());
  }
  return isa<BiasOp, ActivationOp, ShardOp, arith::AddFOp, arith::SubFOp, arith::MulFOp,
             arith::NegFOp, arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp,
             arith::MinNumFOp, arith::CmpFOp, arith::SelectOp, math::ClampFOp, math::FmaOp,
             math::TanhOp>(op);
}

void resize(Value value, int64_t size) {
  SmallVector<int64_t> shape(tensorType(value).getShape());
  if (auto weight = value.getDefiningOp<WeightOp>(); weight && !weight->hasAttr(kModelShape))
    weight->setAttr(kModelShape, DenseI64ArrayAttr::get(value.getContext(), shape));
  (hasTokenAxes(value.getType()) ? shape.back() : shape.front()) = size;
  value.setType(tensorType(value).clone(shape));
}

} // namespace

Vocabulary::Vocabulary(func::FuncOp forward) : forward_(forward) {
  if (!findLogits())
    logits_.clear();
  // A stored tensor is padded for all its uses or for none.
  llvm::StringSet<> fixed;
  const auto findFixed = [&] {
    forward->getParentOp()->walk([&](WeightOp weight) {
      const bool isOwn = weight->getParentOp() == forward;
      if (isTraining(weight) == isTraining(forward) &&
          (!isOwn || weight.getStoredRows() || !(isTable(weight) || logits_.contains(weight))))
        fixed.insert(weight.getName());
    });
  };
  findFixed();
  if (llvm::any_of(forward.getOps<WeightOp>(), [&](WeightOp weight) {
        return logits_.contains(weight) && fixed.contains(weight.getName());
      })) {
    logits_.clear();
    findFixed();
  }
  for (WeightOp weight : forward.getOps<WeightOp>())
    if (!fixed.contains(weight.getName()))
      weights_.insert(weight);
}

bool Vocabulary::findLogits() {
  Operation *end = forward_.front().getTerminator();
  logits_.insert(end->getOperand(0));
  for (size_t next = 0; next < logits_.size(); ++next) {
    Operation *op = logits_[next].getDefiningOp();
    if (auto linear = dyn_cast_if_present<LinearOp>(op); linear && !linear.getTransposed())
      logits_.insert(linear.getWeight());
    else if (op && keepsPaddingFinite(op))
      logits_.insert_range(op->getOperands());
    else if (!isa_and_present<WeightOp, SplatOp, BroadcastOp>(op))
      return false;
    if (isa<BroadcastOp>(op) && tokenWidth(op->getOperand(0).getType()) > 1)
      logits_.insert(op->getOperand(0));
  }
  return llvm::all_of(logits_, [&](Value value) {
    return llvm::all_of(value.getUses(), [&](OpOperand &use) {
      Operation *user = use.getOwner();
      if (user == end || isa<EmbeddingOp>(user))
        return true;
      return user->getNumResults() == 1 && logits_.contains(user->getResult(0)) &&
             !(isa<LinearOp>(user) && use.getOperandNumber() == 0);
    });
  });
}

SmallVector<WeightOp> Vocabulary::matrices() const {
  func::FuncOp forward = forward_;
  return llvm::filter_to_vector(forward.getOps<WeightOp>(), [&](WeightOp weight) {
    const auto looksUpTokens = [&](Operation *user) {
      return user->getOperand(0) == forward.getArgument(0);
    };
    return canPad(weight) && weight.getType().getRank() == 2 &&
           (logits_.contains(weight) || llvm::any_of(weight->getUsers(), looksUpTokens));
  });
}

void Vocabulary::pad(WeightOp weight, int64_t rows) {
  const int64_t tokens = weight.getType().getDimSize(0);
  llvm::StringSet<> names = {weight.getName()};
  const bool padsLogits = llvm::any_of(forward_.getOps<WeightOp>(), [&](WeightOp other) {
    return other.getName() == weight.getName() && logits_.contains(other);
  });
  if (padsLogits) {
    for (const Value value : logits_) {
      resize(value, rows);
      if (auto other = value.getDefiningOp<WeightOp>())
        names.insert(other.getName());
    }
    maskLogits(tokens);
  }
  for (WeightOp other : forward_.getOps<WeightOp>())
    if (names.contains(other.getName()))
      resize(other, rows);
}

void Vocabulary::maskLogits(int64_t tokens) {
  Operation *end = forward_.front().getTerminator();
  const Value logits = end->getOperand(0);
  ImplicitLocOpBuilder builder(logits.getLoc(), end);
  const Term ids(
      builder,
      ColumnIdsOp::create(builder, RankedTensorType::get(lastSize(logits), builder.getF32Type())));
  const Value first = ids.constant(static_cast<double>(tokens));
  const Value mask = ids.constant(kMaskedLogit).where(ids, arith::CmpFPredicate::OGE, first);
  end->setOperand(0, BiasOp::create(builder, logits, mask));
  updateSignature(forward_);
  ModuleOp module = forward_->getParentOfType<ModuleOp>();
  if (!module->hasAttr(kVocabulary))
    module->setAttr(kVocabulary, builder.getI64IntegerAttr(tokens));
}

} // namespace llmc
