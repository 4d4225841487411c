#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Derive/SequenceForms.h"
#include "dialects/Transformer/StepArrays.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_DERIVESTEPS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// A copy of @forward that reads its tokens from the step and has no terminator yet.
struct Step {
  func::FuncOp function;
  Value logits;

  Step(func::FuncOp forward, StringRef name, int64_t maxBatch) {
    function = cast<func::FuncOp>(OpBuilder(forward).clone(*forward));
    function.setName(name);
    Block &body = function.front();
    auto builder = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &body);
    Value tokens = stepIntegers(builder, StepArray::Tokens);
    if (name != kScore) {
      const auto batchSlots = RankedTensorType::get(maxBatch, builder.getI32Type());
      tokens = FeedTokensOp::create(
          builder, tokens, StepArrayOp::create(builder, batchSlots, StepArray::LastTokens));
    }
    body.getArgument(0).replaceAllUsesWith(tokens);
    body.eraseArgument(0);
    logits = body.getTerminator()->getOperand(0);
    body.getTerminator()->erase();
  }

  ImplicitLocOpBuilder atEnd(StringRef scope) {
    const auto name = StringAttr::get(function.getContext(), scope);
    return ImplicitLocOpBuilder::atBlockEnd(withScope(function.getLoc(), name), &function.front());
  }

  void finish(ImplicitLocOpBuilder &builder, ValueRange results) {
    func::ReturnOp::create(builder, results);
    eraseDeadOps(function.front());
    updateSignature(function);
  }

  void sample() {
    ImplicitLocOpBuilder builder = atEnd("sampling");
    if (const auto tokens = function->getParentOp()->getAttrOfType<IntegerAttr>(kVocabulary))
      logits = SliceOp::create(builder, logits, 0, tokens.getInt());
    SmallVector<Value> operands = {logits};
    for (const StepArray array : {StepArray::Settings, StepArray::SeenTokens, StepArray::LastTokens,
                                  StepArray::Picked, StepArray::Candidates})
      operands.push_back(stepState(builder, array));
    SampleOp::create(builder, TypeRange(), operands);
    finish(builder, {});
  }

  void score() {
    ImplicitLocOpBuilder builder = atEnd("scoring");
    const Value logprobs = LogprobOp::create(builder, withTokenShape(logits.getType(), {}), logits,
                                             stepIntegers(builder, StepArray::Targets));
    finish(builder, logprobs);
  }
};

/// The ops that no state depends on, in this function or in a layer's. They treat each token alone.
SetVector<Operation *> findTail(Block &body) {
  SetVector<Operation *> tail;
  for (Operation &op : llvm::reverse(body))
    if (!isa<LayerOp, StepArrayOp, FeedTokensOp>(op) && isMemoryEffectFree(&op) &&
        llvm::all_of(op.getUsers(), [&](Operation *user) { return tail.contains(user); }))
      tail.insert(&op);
  return tail;
}

/// Makes the tail, with the head's matmul in it, run only on the tokens after which one is picked.
void keepPickedRows(Step &step) {
  const SetVector<Operation *> tail = findTail(step.function.front());
  DenseMap<Value, Value> gathered;
  const auto lastOf = [&](ImplicitLocOpBuilder builder, Value value) -> Value {
    if (!hasTokenAxes(value.getType()) || tail.contains(value.getDefiningOp()))
      return value;
    Value &last = gathered[value];
    if (!last) {
      const Value rows = stepIntegers(builder, StepArray::PickRows, Rows::Picks);
      last = GatherRowsOp::create(builder, withRows(value.getType(), Rows::Picks), value, rows);
    }
    return last;
  };
  for (Operation *op : llvm::reverse(tail)) {
    for (OpOperand &operand : op->getOpOperands())
      operand.set(lastOf({op->getLoc(), op}, operand.get()));
    for (Value result : op->getResults())
      if (hasTokenAxes(result.getType()))
        result.setType(withRows(result.getType(), Rows::Picks));
  }
  step.logits = lastOf(step.atEnd("sampling"), step.logits);
}

struct DeriveSteps : impl::DeriveStepsBase<DeriveSteps> {
  using Base::Base;

  void runOnOperation() override {
    auto forward = getOperation().lookupSymbol<func::FuncOp>(kForward);
    if (!forward) {
      emitError(getOperation().getLoc()) << "a model needs a function named @" << kForward;
      return signalPassFailure();
    }
    for (const func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (!isTraining(function))
        packSequences(function);
    for (auto [site, layer] : llvm::enumerate(forward.getOps<LayerOp>()))
      layer->setAttr(kLayerSite, Builder(&getContext()).getI64IntegerAttr(site));

    Step prefill(forward, kPrefill, maxBatch);
    keepPickedRows(prefill);
    prefill.sample();
    Step(forward, kDecode, maxBatch).sample();
    Step(forward, kScore, maxBatch).score();
    forward.erase();
  }
};

} // namespace
} // namespace llmc
