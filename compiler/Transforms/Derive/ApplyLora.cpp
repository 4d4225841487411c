#include "compiler/Analysis/Model.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Derive/LoraTargets.h"
#include "dialects/Transformer/Formula.h"
#include "runtime/artifact/SlotFactor.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_APPLYLORA
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// Adds B (A x) to one matmul. The full-size difference B A is never formed.
class Branch {
public:
  explicit Branch(const LoraTarget &target)
      : target_(target), builder_(target.matmul->getLoc(), target.matmul->getNextNode()),
        input_(target.matmul->getOperand(0)), result_(target.matmul->getResult(0)) {
    if (auto grouped = dyn_cast<ExpertLinearOp>(target.matmul)) {
      ids_ = grouped.getExperts();
      matrices_ = grouped.getWeight().getType().getDimSize(0);
    }
  }

  /// scale * A dropout(x), with the scale a setting of the run.
  Value trainedA(int64_t rank, double dropout) {
    const Value rows =
        dropout > 0 ? DropoutOp::create(builder_, input_, APFloat(static_cast<float>(dropout)))
                    : input_;
    const Term narrow(builder_, trained(rows, rank, 'A'));
    const Value scale = StepArrayOp::create(
        builder_, RankedTensorType::get(1, builder_.getF32Type()), StepArray::LoraScale);
    return narrow * BroadcastOp::create(builder_, Value(narrow).getType(), scale);
  }
  void addTrainedB(Value narrow) { add(trained(narrow, lastSize(result_), 'B')); }

  /// Makes the factors stacks with `count` slots. `slots` holds each token's.
  void pickBy(Value slots, int64_t count) {
    experts_ = std::exchange(matrices_, matrices_ * count);
    if (!ids_) {
      ids_ = slots;
      return;
    }
    // Only floats can be broadcast, and they hold these numbers exactly.
    const auto asFloats = [&](Value ids) -> Value {
      return arith::SIToFPOp::create(builder_, tensorType(ids).clone(builder_.getF32Type()), ids);
    };
    const Value chosen = asFloats(ids_);
    const Term slot(builder_, BroadcastOp::create(builder_, chosen.getType(), asFloats(slots)));
    ids_ = arith::FPToSIOp::create(builder_, ids_.getType(),
                                   slot.times(static_cast<double>(experts_)) + chosen);
  }
  /// The tuned kernels take such inner sizes on every target.
  Value servedA(int64_t rank) { return served(input_, roundUp(rank, 8), 'A'); }
  void addServedB(Value narrow) { add(served(narrow, lastSize(result_), 'B')); }

private:
  std::string pathOf(char factor, const std::string &expert) const {
    if (!target_.experts)
      return target_.path.str();
    models::ExpertMatrix matrix = factor == 'A' ? target_.experts->whole() : *target_.experts;
    matrix.expert = expert;
    return matrix.path();
  }

  Value multiply(Value rows, int64_t outputs, const std::string &name, Role role) {
    const int64_t stack[] = {matrices_, outputs, lastSize(rows)};
    auto weight = WeightOp::create(builder_, ArrayRef(stack).drop_front(ids_ ? 0 : 1), name);
    weight.setRole(role);
    return ids_ ? Value(ExpertLinearOp::create(builder_, rows, weight, ids_))
                : Value(LinearOp::create(builder_, rows, weight));
  }

  Value trained(Value rows, int64_t outputs, char factor) {
    return multiply(rows, outputs,
                    fmt::format("base_model.model.{}.lora_{}.weight",
                                pathOf(factor, kExpertPlaceholder.str()), factor),
                    Role::Adapter);
  }

  Value served(Value rows, int64_t outputs, char factor) {
    return multiply(rows, outputs,
                    fmt::format("{}{}.{}.{}", kSlotPrefix, kExpertPlaceholder.str(), factor,
                                pathOf(factor, std::to_string(experts_))),
                    Role::Frozen);
  }

  void add(Value change) {
    if (change.getType() != result_.getType())
      change = ReshapeOp::create(builder_, result_.getType(), change);
    const Value sum = Term(builder_, result_) + change;
    result_.replaceAllUsesExcept(sum, sum.getDefiningOp());
  }

  const LoraTarget &target_;
  ImplicitLocOpBuilder builder_;
  Value input_, result_;
  Value ids_; ///< Each assignment's matrix, if the factors are stacks.
  int64_t matrices_ = 1, experts_ = 1;
};

Value slotsIn(func::FuncOp function) {
  auto builder = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  constexpr int64_t kDynamic = ShapedType::kDynamic;
  return StepArrayOp::create(builder,
                             RankedTensorType::get({kDynamic, kDynamic, 1}, builder.getI32Type()),
                             StepArray::Adapters);
}

bool sharesFactorA(const LoraTarget &left, const LoraTarget &right) {
  return left.experts && right.experts && left.experts->fusedName() == right.experts->fusedName() &&
         left.matmul->getOperand(0) == right.matmul->getOperand(0) &&
         left.matmul->getOperand(2) == right.matmul->getOperand(2);
}

struct ApplyLora : impl::ApplyLoraBase<ApplyLora> {
  using Base::Base;

  void adapt(ArrayRef<LoraTarget> matmuls) const {
    DenseMap<Operation *, Value> slotsByFunction;
    Value narrow;
    for (const auto [index, target] : llvm::enumerate(matmuls)) {
      Branch branch(target);
      const int64_t ownRank = target.hasDoubleRank ? 2 * rank : rank;
      const bool isShared = index > 0 && sharesFactorA(matmuls[index - 1], target);
      if (slots == 0) {
        narrow = isShared ? narrow : branch.trainedA(ownRank, dropout);
        branch.addTrainedB(narrow);
        continue;
      }
      auto function = target.matmul->getParentOfType<func::FuncOp>();
      Value &ids = slotsByFunction[function];
      ids = ids ? ids : slotsIn(function);
      branch.pickBy(ids, 1 + slots);
      narrow = isShared ? narrow : branch.servedA(ownRank);
      branch.addServedB(narrow);
    }
  }

  void runOnOperation() override {
    ModuleOp root = getOperation();
    auto entry = root.lookupSymbol<func::FuncOp>(slots > 0 ? kForward : kTrain);
    const Result<LoraTargets> chosen =
        entry ? findLoraTargets(entry, targets) : fail("run -transformer-copy-for-training first");
    if (!chosen.ok()) {
      emitError(UnknownLoc::get(&getContext())) << chosen.status().message();
      return signalPassFailure();
    }
    adapt(chosen->matmuls);
    root->setAttr(kLoraTargets,
                  Builder(root).getStrArrayAttr(llvm::to_vector_of<StringRef>(chosen->names)));
  }
};

} // namespace
} // namespace llmc
