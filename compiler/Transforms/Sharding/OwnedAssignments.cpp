#include "compiler/Transforms/Sharding/OwnedAssignments.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Transforms/Sharding/StepGraph.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

constexpr StringLiteral kOwnedAxes = "transformer.owned_axes";

/// Who has which assignment of a value.
struct Ownership {
  Value experts;  ///< Where they are defined. Null if every rank has the whole value.
  ArrayAttr cuts; ///< Of the experts' dimension.

  explicit operator bool() const { return experts != nullptr; }
  bool operator==(const Ownership &) const = default;
};

class Marker {
public:
  explicit Marker(ModuleOp module) : mesh_(meshOf(module)), graph_(module) {}

  void run() {
    for (Operation *op : graph_.ops()) {
      const Ownership kept = keptBy(op);
      for (OpOperand &use : op->getOpOperands())
        if (const Ownership given = ownershipOf(use.get()); given && given != kept &&
                                                            !use.get().getDefiningOp<LayerOp>() &&
                                                            !isHandedOn(use, given))
          leaving_.emplace_back(&use, given);
      if (!kept || op->hasTrait<SumsTokens>())
        continue;
      op->setAttr(kOwnedAxes, Builder(op).getI64IntegerAttr(axesOf(kept.cuts)));
      for (const Value result : op->getResults())
        owned_[result] = kept;
    }
    DenseMap<Value, Value> zeroed;
    for (const auto &[use, ownership] : leaving_) {
      Value &partial = zeroed[use->get()];
      OpBuilder builder(use->getOwner());
      if (!partial)
        partial = KeepOwnedOp::create(builder, use->getOwner()->getLoc(), use->get(),
                                      expertsIn(*builder.getBlock(), ownership), ownership.cuts);
      use->set(partial);
    }
  }

private:
  Ownership ownershipOf(Value value) const {
    const Value definition = graph_.definitionOf(value);
    return definition == value || handedOn_.contains(definition) ? owned_.lookup(definition)
                                                                 : Ownership();
  }

  /// Null if the function does not have them.
  Value expertsIn(Block &block, const Ownership &ownership) const {
    if (Value(ownership.experts).getParentBlock() == &block)
      return ownership.experts;
    for (const Value argument : block.getArguments())
      if (graph_.definitionOf(argument) == ownership.experts)
        return argument;
    return {};
  }

  /// Whether the use saves the value for a backward pass that knows its experts too.
  bool isHandedOn(OpOperand &use, const Ownership &ownership) {
    if (!isa<func::ReturnOp>(use.getOwner()))
      return false;
    const std::optional<SetVector<Value>> takers = graph_.takersOf(use);
    const bool onlyThere = llvm::count(use.getOwner()->getOperands(), use.get()) == 1;
    if (!takers || !onlyThere || isa<BlockArgument>(use.get()) ||
        !llvm::all_of(*takers, [&](Value taker) {
          return expertsIn(*taker.getParentBlock(), ownership) != nullptr;
        }))
      return false;
    handedOn_.insert(use.get());
    return true;
  }

  /// Of an op that looks `experts` up in `table`.
  Ownership lookingUp(Value experts, Value table) const {
    if (!table.getDefiningOp<WeightOp>())
      return {};
    const Sharding sharding = Sharding::of(table, mesh_);
    SmallVector<Attribute> cuts;
    for (const CutAttr cut : sharding.cuts(tensorType(table), sharding.cutAxes()))
      if (cut.getDimension() == 0)
        cuts.push_back(cut);
    if (cuts.empty())
      return {};
    return {graph_.definitionOf(experts), ArrayAttr::get(table.getContext(), cuts)};
  }

  /// Of an op whose result goes straight to the gradient of such a table.
  Ownership addingTo(Value experts, Operation *op) const {
    auto accumulate = op->hasOneUse() ? dyn_cast<AccumulateOp>(*op->user_begin()) : AccumulateOp();
    return experts && accumulate ? lookingUp(experts, weightBehind(accumulate.getGradient()))
                                 : Ownership();
  }

  /// Whether each assignment's results follow from that assignment's operands alone.
  static bool keepsAssignmentsApart(Operation *op, Value input) {
    const auto isLike = [&](Type type) {
      const auto result = dyn_cast<RankedTensorType>(type);
      const RankedTensorType given = tensorType(input);
      return hasTokenAxes(type, kTokenAxes + 2) &&
             result.getDimSize(kTokenAxes) == given.getDimSize(kTokenAxes) &&
             (result.getRank() == given.getRank() || isa<ReshapeOp>(op));
    };
    auto sum = dyn_cast<SumAxisOp>(op);
    const bool isRowWise = isElementwise(op) || op->hasTrait<Elemental>() ||
                           op->hasTrait<RowReduction>() || isa<ReshapeOp, ExpertLinearOp>(op);
    return isRowWise && !(sum && sum.getAxis() == kTokenAxes) && op->getNumResults() > 0 &&
           llvm::all_of(op->getResultTypes(), isLike);
  }

  /// The ownership with which the op can take its operands as they are.
  Ownership keptBy(Operation *op) const {
    Ownership own;
    if (auto matmul = dyn_cast<ExpertLinearOp>(op))
      own = lookingUp(matmul.getExperts(), matmul.getWeight());
    else if (auto biases = dyn_cast<ExpertBiasOp>(op))
      own = lookingUp(biases.getExperts(), biases.getTable());
    else if (auto outer = dyn_cast<OuterProductOp>(op))
      return addingTo(outer.getExperts(), op);
    else if (auto scatter = dyn_cast<ScatterRowsOp>(op))
      return addingTo(scatter.getIds(), op);
    if (own)
      return own;
    for (const Value operand : op->getOperands())
      if (const Ownership given = ownershipOf(operand))
        return keepsAssignmentsApart(op, operand) && !cutsMatrix(op, axesOf(given.cuts))
                   ? given
                   : Ownership();
    return {};
  }

  bool cutsMatrix(Operation *op, AxisSet axes) const {
    return llvm::any_of(op->getOperands(), [&](Value operand) {
      return operand.getDefiningOp<WeightOp>() && tensorType(operand).getRank() > 1 &&
             (Sharding::of(operand, mesh_).cutAxes() & axes) != 0;
    });
  }

  Mesh mesh_;
  StepGraph graph_;
  DenseMap<Value, Ownership> owned_;
  DenseSet<Value> handedOn_; ///< Values that their function returns as they are.
  SmallVector<std::pair<OpOperand *, Ownership>> leaving_;
};

} // namespace

void markOwnedAssignments(ModuleOp module) { Marker(module).run(); }

AxisSet ownedAxesOf(Operation *op) {
  const auto axes = op->getAttrOfType<IntegerAttr>(kOwnedAxes);
  return axes ? axes.getInt() : 0;
}

void unmarkOwned(Operation *op) { op->removeAttr(kOwnedAxes); }

AxisSet axesOf(ArrayAttr cuts) {
  AxisSet axes = 0;
  for (const CutAttr cut : cuts.getAsRange<CutAttr>())
    axes |= AxisSet{1} << cut.getAxis();
  return axes;
}

} // namespace llmc
