#include "compiler/Transforms/Sharding/Splits.h"

#include "compiler/Transforms/Sharding/OwnedAssignments.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// A stored matrix is far larger than a step's activations, and the tuned kernels need it as it is.
bool staysPut(Value value) {
  return value.getDefiningOp<WeightOp>() && tensorType(value).getRank() > 1;
}

/// Whether the ranks on `axis` share out the op's assignments, so that only their table is cut
/// there.
bool isOwnedOn(Operation *op, int axis) {
  auto keep = dyn_cast<KeepOwnedOp>(op);
  return ((keep ? axesOf(keep.getCuts()) : ownedAxesOf(op)) >> axis & 1) != 0;
}

} // namespace

Splits::Splits(const StepGraph &graph, const Mesh &mesh) : graph_(graph), mesh_(mesh) {
  // An op that has a split keeps it, so this ends.
  for (bool changed = true; std::exchange(changed, false);)
    for (const int axis : axesIn(tensorAxesOf(mesh))) {
      for (Operation *op : graph.ops())
        changed |= !splitsOn(op, axis) && followOperands(op, axis);
      for (Operation *op : llvm::reverse(graph.ops()))
        changed |= !splitsOn(op, axis) && followReaders(op, axis);
    }
}

/// Splits the factor in which the op's tensor number `tensor` is cut at `outer`, if it can.
bool Splits::adopt(Operation *op, int axis, unsigned tensor, int64_t outer) {
  const Factors &factors = factorsOf(op);
  const std::optional<FactorCut> cut =
      factors.factorAt(tensor, outer, mesh_.primeAxes()[axis].size);
  const bool followsTable = tensor < op->getNumOperands() && staysPut(op->getOperand(tensor));
  if (!cut || (isOwnedOn(op, axis) && !followsTable))
    return false;
  for (OpOperand &use : op->getOpOperands())
    if (staysPut(use.get()) &&
        factors.outerIn(use.getOperandNumber(), *cut) != cutOf(use.get(), axis))
      return false;
  Sharding ofFactor(mesh_);
  for (const int other : axesIn(mesh_.allAxes()))
    if (const FactorCut known = cuts_.lookup({op, other}); known.factor == cut->factor)
      ofFactor[other] = known.outer;
  if (!ofFactor.admits(axis, cut->outer))
    return false;
  cuts_[{op, axis}] = *cut;
  return true;
}

bool Splits::followOperands(Operation *op, int axis) {
  if (isa<ShardOp>(op))
    return adopt(op, axis, 0, Sharding::of(op->getResult(0), mesh_)[axis]);
  // A weight's gradient is best made where the weight lies.
  if (op->hasTrait<SumsTokens>() && followReaders(op, axis))
    return true;

  // The heaviest operand that is cut decides, so that lighter ones move.
  const auto weigh = [](Value value) -> int64_t {
    if (!isa<RankedTensorType>(value.getType()))
      return 0;
    return staysPut(value) ? kMaxStaticElements : tokenWidth(value.getType());
  };
  std::multimap<int64_t, OpOperand *, std::greater<>> operands;
  for (OpOperand &use : op->getOpOperands())
    operands.emplace(weigh(tensorOperand(use).get()), &use);
  const bool onTokens =
      llvm::any_of(op->getResultTypes(), [](Type type) { return hasTokenAxes(type); });
  return llvm::any_of(llvm::make_second_range(operands), [&](OpOperand *use) {
    const Value value = tensorOperand(*use).get();
    // Gathering a vector costs less than gathering what it would split.
    if (onTokens && isStatic(value.getType(), 1, 1))
      return false;
    return adopt(op, axis, use->getOperandNumber(), cutOf(value, axis));
  });
}

bool Splits::followReaders(Operation *op, int axis) {
  return !isa<ShardOp>(op) && op->getNumResults() == 1 &&
         adopt(op, axis, factorsOf(op).resultTensor(0), neededByAll(op->getResult(0), axis));
}

int64_t Splits::given(OpResult result, int axis) const {
  Operation *op = result.getOwner();
  if (isa<WeightOp>(op))
    return Sharding::of(result, mesh_)[axis];
  if ((tensorAxesOf(mesh_) >> axis & 1) == 0) {
    const bool sumsTokens =
        isStatic(result.getType(), 1, 3) &&
        llvm::any_of(op->getOperandTypes(), [](Type type) { return hasTokenAxes(type); });
    const bool isBatchAxis = mesh_.primeAxes()[axis].name == kBatchAxis;
    return sumsTokens && isBatchAxis ? Sharding::kSum : Sharding::kWhole;
  }
  if (isOwnedOn(op, axis))
    return isa<KeepOwnedOp>(op) ? Sharding::kSum : Sharding::kWhole;
  if (!splitsOn(op, axis))
    return Sharding::kWhole;
  const Factors &factors = factorsOf(op);
  const int64_t outer =
      factors.outerIn(factors.resultTensor(result.getResultNumber()), cuts_.at({op, axis}));
  if (outer != Sharding::kWhole)
    return outer;
  return factors.rule().takesMaximum ? Sharding::kMax : Sharding::kSum;
}

int64_t Splits::cutOf(Value value, int axis) const {
  return std::max(given(graph_.definitionOf(value), axis), Sharding::kWhole);
}

int64_t Splits::needed(OpOperand &use, int axis) const {
  Operation *op = use.getOwner();
  if (auto layer = dyn_cast<LayerOp>(op))
    return cutOf(graph_.calleeOf(layer).getArgument(use.getOperandNumber()), axis);
  if (auto accumulate = dyn_cast<AccumulateOp>(op); accumulate && use.getOperandNumber() == 0)
    return cutOf(weightBehind(accumulate.getGradient()), axis);
  const bool takesAsItIs =
      isa<WeightStateOp, AdamWOp>(op) ||
      (isa<func::ReturnOp>(op) && op->getParentOfType<func::FuncOp>().isPrivate());
  if (takesAsItIs)
    return cutOf(use.get(), axis);
  return splitsOn(op, axis) ? factorsOf(op).outerIn(use.getOperandNumber(), cuts_.at({op, axis}))
                            : Sharding::kWhole;
}

int64_t Splits::neededByAll(Value value, int axis) const {
  const auto requests = llvm::map_to_vector(graph_.readersOf(value),
                                            [&](OpOperand *use) { return needed(*use, axis); });
  return !requests.empty() && llvm::all_equal(requests) ? requests.front() : Sharding::kWhole;
}

} // namespace llmc
