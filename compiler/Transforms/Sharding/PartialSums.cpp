#include "compiler/Transforms/Sharding/PartialSums.h"

#include "compiler/Transforms/Sharding/OwnedAssignments.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// Sizes are symbolic here. This many tokens make any weight's gradient cheaper than an activation.
constexpr double kTokens = 1 << 16;

double elementsOf(Value value) {
  return static_cast<double>(tokenWidth(value.getType())) *
         (hasTokenAxes(value.getType()) ? kTokens : 1);
}

/// A gradient that the replicas divide is summed as it is dealt out to them.
bool scattersGradient(Operation *op) {
  auto accumulate = dyn_cast<AccumulateOp>(op);
  return accumulate && shardsOf(weightBehind(accumulate.getGradient())) > 1;
}

} // namespace

PartialSums::PartialSums(const StepGraph &graph, const Splits &splits, const Mesh &mesh, int axis)
    : graph_(graph), splits_(splits), axis_(axis),
      isBatchAxis_((tensorAxesOf(mesh) >> axis & 1) == 0) {
  // Starts from all that could be put off. Giving up one sum may leave another with nothing to
  // join.
  findPassing(/*deferAll=*/true);
  worthDeferring_.insert_range(llvm::make_first_range(origins_));
  for (size_t before = 0; before != worthDeferring_.size();) {
    before = worthDeferring_.size();
    findWorthDeferring();
    findPassing(/*deferAll=*/false);
  }
}

void PartialSums::findPassing(bool deferAll) {
  origins_.clear();
  passing_.clear();
  for (Operation *op : graph_.ops()) {
    const auto isPartial = [&](unsigned operand) {
      return deferAll ? originOf(op->getOperand(operand)) != nullptr
                      : staysPartial(op->getOperand(operand));
    };
    if (isBatchAxis_ && scattersGradient(op) && isPartial(0))
      passing_.insert(&op->getOpOperand(0));
    for (const OpResult result : op->getResults())
      if (splits_.given(result, axis_) == Sharding::kSum)
        origins_[result] = op;
    if (op->getNumResults() != 1 || splits_.splitsOn(op, axis_) ||
        (ownedAxesOf(op) >> axis_ & 1) != 0 ||
        (isa<KeepOwnedOp>(op) && origins_.contains(op->getResult(0))))
      continue;
    for (const auto &operands : splits_.factorsOf(op).linearSets()) {
      if (!llvm::all_of(operands, isPartial))
        continue;
      for (const unsigned operand : operands)
        passing_.insert(&op->getOpOperand(operand));
      origins_[op->getResult(0)] = originOf(op->getOperand(operands.front()));
      // A matmul lets only one factor through, but which one is not known at first.
      if (!deferAll)
        break;
    }
  }
}

void PartialSums::findWorthDeferring() {
  // The least that a value's partial sums cost from here on, in elements that are sent.
  DenseMap<Value, double> costs;
  const auto costThrough = [&](OpOperand *use) {
    Operation *user = use->getOwner();
    if (!passing_.contains(use))
      return std::numeric_limits<double>::infinity();
    // Where partial sums meet, one collective serves them all.
    const bool joins = llvm::any_of(splits_.factorsOf(user).linearSets(),
                                    [](const auto &operands) { return operands.size() > 1; });
    return joins || user->getNumResults() == 0 ? 0 : costs.lookup(user->getResult(0));
  };
  for (Operation *op : llvm::reverse(graph_.ops()))
    for (const Value result : op->getResults()) {
      if (!origins_.contains(result))
        continue;
      double later = 0;
      for (OpOperand *reader : graph_.readersOf(result))
        later += costThrough(reader);
      costs[result] = std::min(later, elementsOf(result));
      if (later >= elementsOf(result))
        worthDeferring_.erase(result);
    }
}

} // namespace llmc
