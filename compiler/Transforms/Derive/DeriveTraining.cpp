#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Autodiff/Autodiff.h"
#include "compiler/Transforms/Derive/Dropout.h"
#include "compiler/Transforms/Derive/LoadBalance.h"
#include "compiler/Transforms/Derive/SequenceForms.h"
#include "compiler/Transforms/Derive/UpdateStep.h"
#include "dialects/Transformer/StepArrays.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_DERIVETRAINING
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

constexpr StringLiteral kHeadLoss = "head+cross-entropy";

FloatAttr splatOf(Value value) {
  auto splat = value.getDefiningOp<SplatOp>();
  return splat ? splat.getValueAttr() : FloatAttr();
}

/// Looks through `cap * tanh(x / cap)`, and returns x and the cap.
std::pair<Value, FloatAttr> peelSoftCap(Value logits) {
  auto multiply = logits.getDefiningOp<arith::MulFOp>();
  for (unsigned side = 0; multiply && side < 2; ++side) {
    auto tanh = multiply.getOperand(side).getDefiningOp<math::TanhOp>();
    auto divide = tanh ? tanh.getOperand().getDefiningOp<arith::DivFOp>() : arith::DivFOp();
    const FloatAttr cap = splatOf(multiply.getOperand(1 - side));
    if (divide && cap && cap.getValueAsDouble() > 0 && cap == splatOf(divide.getRhs()))
      return {divide.getLhs(), cap};
  }
  return {logits, {}};
}

/// Why the matmul cannot be part of a `head_loss`, or nothing.
StringRef obstacleToFusing(LinearOp head) {
  if (!head || head.getTransposed() || !head.getWeight().getDefiningOp<WeightOp>())
    return "the logits are more than a stored matrix's matmul and a soft cap";
  const Mesh mesh = meshOf(head);
  return Sharding::of(head.getWeight(), mesh).cutAxes() != 0 ? "the head is split over ranks" : "";
}

/// `labels` are the targets and their weights in the loss.
HeadLossOp addHeadLoss(ImplicitLocOpBuilder &builder, LinearOp head, std::pair<Value, Value> labels,
                       FloatAttr softCap, const DenseSet<Value> &active) {
  const Value input = head.getInput(), weight = head.getWeight();
  SmallVector<Type> gradients;
  if (active.contains(input))
    gradients.push_back(input.getType());
  const Value state = active.contains(weight)
                          ? WeightStateOp::create(builder, WeightArray::Gradient, weight)
                          : Value();
  // Replicas must add up their sums before those join the gradient.
  const bool inPlace = meshOf(head).replicas() == 1;
  if (state && !inPlace)
    gradients.push_back(weight.getType());
  auto loss = HeadLossOp::create(builder, labels.second.getType(), gradients, input, weight,
                                 labels.first, labels.second, inPlace ? state : Value(), softCap);
  if (const Value sum = loss.getWeightSum())
    AccumulateOp::create(builder, sum, state);
  return loss;
}

struct DeriveTraining : impl::DeriveTrainingBase<DeriveTraining> {
  using Base::Base;

  /// Turns a forward function into a step that returns the targets' log-probabilities. With
  /// `autodiff`, it also accumulates the gradients of their weighted, negated sum.
  LogicalResult addLoss(func::FuncOp step, const LoadBalance &balance, Autodiff *autodiff) {
    Block &body = step.front();
    auto builder = ImplicitLocOpBuilder::atBlockBegin(step.getLoc(), &body);
    body.getArgument(0).replaceAllUsesWith(stepIntegers(builder, StepArray::Tokens));
    body.eraseArgument(0);
    Operation *end = body.getTerminator();
    const Value logits = end->getOperand(0);
    builder.setInsertionPoint(end);
    builder.setLoc(logits.getLoc());
    const Type perTokenFloats = withTokenShape(logits.getType(), {});
    const Value targets = stepIntegers(builder, StepArray::Targets);
    const Value lossWeights = StepArrayOp::create(builder, perTokenFloats, StepArray::LossWeights);
    const DenseSet<Value> active = autodiff ? autodiff->findActive(body) : DenseSet<Value>();
    if (autodiff && !active.contains(logits))
      return step.emitOpError() << "has nothing to train: the logits depend on no trained weight";

    const auto [uncapped, softCap] = peelSoftCap(logits);
    auto head = uncapped.getDefiningOp<LinearOp>();
    Value seeded, seed;
    const StringRef obstacle = fuseHead ? obstacleToFusing(head) : "its switch is off";
    if (obstacle.empty()) {
      seeded = head.getInput();
      HeadLossOp loss = addHeadLoss(builder, head, {targets, lossWeights}, softCap, active);
      noteFused(loss, kHeadLoss, "logits exist for a chunk of tokens at a time");
      end->setOperand(0, loss.getLogprobs());
      seed = loss.getInputGradient();
    } else {
      seeded = LogprobOp::create(builder, perTokenFloats, logits, targets);
      noteNotFused(seeded.getDefiningOp(), kHeadLoss, obstacle);
      end->setOperand(0, seeded);
      seed = arith::NegFOp::create(builder, lossWeights);
    }
    SmallVector<Autodiff::Seed> seeds = {{seeded, seed}};
    if (balance.routers > 0) {
      const Value sums = end->getOperand(1);
      seeds.push_back({sums, addBalanceLoss(builder, end->getOpOperand(1), balance)});
    }
    if (autodiff && failed(autodiff->addBackwardPass(builder, seeds)))
      return failure();
    eraseDeadOps(body);
    updateSignature(step);
    return success();
  }

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    auto train = symbols.lookup<func::FuncOp>(kTrain);
    if (!train) {
      emitError(getOperation().getLoc()) << "run -transformer-copy-for-training first";
      return signalPassFailure();
    }
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (isTraining(function))
        packSequences(function);
    addNoise(symbols, train);
    const FailureOr<LoadBalance> balance = sumRouters(symbols, train);
    if (failed(balance))
      return signalPassFailure();
    addUpdateStep(symbols, train);
    func::FuncOp evaluate = train.clone();
    evaluate.setName(kEvaluate);
    symbols.insert(evaluate);
    Autodiff autodiff(symbols);
    if (failed(addLoss(evaluate, *balance, nullptr)) || failed(addLoss(train, *balance, &autodiff)))
      signalPassFailure();
  }
};

} // namespace
} // namespace llmc
