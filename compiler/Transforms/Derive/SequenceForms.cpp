#include "compiler/Transforms/Derive/SequenceForms.h"

#include "compiler/Analysis/Model.h"
#include "dialects/Transformer/StepArrays.h"

using namespace mlir;

namespace llmc {

using namespace transformer;

void packSequences(func::FuncOp function) {
  int64_t caches = 0;
  const auto formOf = [&](SequenceOpInterface op, ImplicitLocOpBuilder &builder) {
    if (isTraining(function))
      return op.buildTrainingForm(builder);
    SmallVector<Value> states;
    for (const StateShape &state : op.getStates())
      states.push_back(
          CacheOp::create(builder, caches++, state.width, state.window, state.perSequence));
    return op.buildServingForm(builder, states);
  };
  for (Operation &op : llvm::make_early_inc_range(function.getOps())) {
    if (!isa<PositionsOp, SequenceOpInterface>(op))
      continue;
    ImplicitLocOpBuilder builder(op.getLoc(), &op);
    if (auto onSequences = dyn_cast<SequenceOpInterface>(op))
      op.replaceAllUsesWith(formOf(onSequences, builder));
    else
      op.getResult(0).replaceAllUsesWith(stepIntegers(builder, StepArray::Positions));
    op.erase();
  }
}

} // namespace llmc
