#include "compiler/Transforms/Prepare/ModelLimits.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

constexpr int64_t kMaxLayersApplied = 4096;
/// Passes copy a chain of views for each user, and recurse along it.
constexpr int64_t kMaxViewsInChain = 256;
// The rest count each layer apart.
constexpr int64_t kMaxOps = 1'000'000;
/// Each becomes an entry of the artifact.
constexpr int64_t kMaxStackedMatrices = 4'000'000;
/// Of all operands and results, for one token. Below it, no sum of bytes or FLOPs overflows.
constexpr int64_t kMaxElements = int64_t{1} << 56;

class Counter {
public:
  explicit Counter(Operation *module) : functions_(module) {}

  LogicalResult count(func::FuncOp function) {
    for (Operation &op : function.front().without_terminator()) {
      if (failed(count(&op)))
        return failure();
      auto layer = dyn_cast<LayerOp>(op);
      if (layer && failed(count(functions_.lookup<func::FuncOp>(layer.getCallee()))))
        return failure();
    }
    return success();
  }

private:
  LogicalResult count(Operation *op) {
    const auto passes = [&] { return op->emitOpError() << "takes the model past the limit of "; };
    if (isa<LayerOp>(op) && ++layers_ > kMaxLayersApplied)
      return passes() << kMaxLayersApplied << " layers";
    if (++ops_ > kMaxOps)
      return passes() << kMaxOps << " ops in all its layers";
    if (auto weight = dyn_cast<WeightOp>(op); weight && weight.getType().getRank() == 3)
      matrices_ += weight.getType().getDimSize(0);
    if (matrices_ > kMaxStackedMatrices)
      return passes() << kMaxStackedMatrices << " matrices in weights of rank 3";
    for (const TypeRange types : {TypeRange(op->getOperands()), TypeRange(op->getResults())})
      for (const Type type : types) {
        elements_ += tokenWidth(type);
        if (elements_ > kMaxElements)
          return passes() << "2^56 elements in all its values";
      }
    if (op->hasTrait<View>() && op->getNumOperands() > 0) {
      const int64_t length = viewsBehind_.lookup(op->getOperand(0)) + 1;
      if (length > kMaxViewsInChain)
        return passes() << kMaxViewsInChain << " reshapes, slices and broadcasts in a row";
      viewsBehind_[op->getResult(0)] = length;
    }
    return success();
  }

  SymbolTable functions_;
  int64_t layers_ = 0, ops_ = 0, matrices_ = 0, elements_ = 0;
  DenseMap<Value, int64_t> viewsBehind_;
};

} // namespace

LogicalResult checkLimits(func::FuncOp forward) {
  return Counter(forward->getParentOp()).count(forward);
}

} // namespace llmc
