#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/StoredTensors.h"
#include "compiler/Passes.h"

#include "llvm/ADT/StringMap.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_COPYFORTRAINING
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// A stored tensor that is read in two ways would become two weights that drift apart.
LogicalResult trainEveryWeight(func::FuncOp train) {
  llvm::StringMap<TensorRead> firstReads;
  for (TensorRead &read : tensorsReadBy(train)) {
    if (read.weight.getBuffer())
      continue;
    TensorRead &first = firstReads.try_emplace(read.storedName, read).first->second;
    if (read.weight.getStoredRows() || first.weightName != read.weightName ||
        first.weight.getType() != read.weight.getType() ||
        first.weight.getTransposed() != read.weight.getTransposed())
      return read.weight.emitOpError() << "cannot be trained: every use of \"" << read.storedName
                                       << "\" must read all of it, in the same shape";
    read.weight.setRole(Role::Trained);
  }
  return success();
}

struct CopyForTraining : impl::CopyForTrainingBase<CopyForTraining> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    SmallVector<func::FuncOp> copies;
    llvm::StringMap<StringRef> names;
    for (func::FuncOp function : llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      func::FuncOp copy = copies.emplace_back(function.clone());
      copy.setName(function.isPublic() ? kTrain.str() : function.getName().str() + ".training");
      copy->setAttr(kTraining, UnitAttr::get(&getContext()));
      names[function.getName()] = symbols.insert(copy);
    }
    for (func::FuncOp copy : copies)
      for (LayerOp layer : copy.getOps<LayerOp>())
        layer.setCallee(names.lookup(layer.getCallee()));
    if (allWeights && failed(trainEveryWeight(symbols.lookup<func::FuncOp>(kTrain))))
      signalPassFailure();
  }
};

} // namespace
} // namespace llmc
