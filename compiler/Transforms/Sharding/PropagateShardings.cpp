#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Model.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Sharding/OwnedAssignments.h"
#include "compiler/Transforms/Sharding/PartialSums.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_PROPAGATESHARDINGS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// Such as "linear with model.layers.{layer}.mlp.down_proj.weight".
std::string describe(Operation *op) {
  for (const Value operand : op->getOperands())
    if (auto weight = operand.getDefiningOp<WeightOp>())
      return fmt::format("{} with {}", reportName(op).str(), weight.getName().str());
  return reportName(op).str();
}

std::string describeSum(Value value, Operation *origin) {
  for (Operation *user : value.getUsers())
    if (auto accumulate = dyn_cast<AccumulateOp>(user))
      return "the gradient of " + weightBehind(accumulate.getGradient()).getName().str();
  if (isa<KeepOwnedOp>(origin))
    return "each rank has its own experts' part";
  return describe(origin) + " runs over a split dimension";
}

class Propagation {
public:
  explicit Propagation(ModuleOp module)
      : mesh_(meshOf(module)), axes_(axesIn(mesh_.allAxes())), graph_(module),
        splits_(graph_, mesh_) {
    for (const int axis : axes_)
      sums_.emplace_back(graph_, splits_, mesh_, axis);
  }

  /// Decides all before it changes anything, since the analyses follow uses.
  void run() {
    for (Operation *op : graph_.ops()) {
      if (!isa<CacheWriteOp>(op))
        for (OpOperand &use : op->getOpOperands())
          planUse(use);
      for (const OpResult result : op->getResults())
        planResult(result);
      if (isa<func::ReturnOp>(op))
        for (const Value argument : op->getBlock()->getArguments())
          annotations_.emplace_back(argument, kept(argument));
    }
    for (const auto &[value, sharding] : annotations_)
      sharding.annotate(value);
    for (const Move &move : afterDefinitions_) {
      ReshardOp reshard = insert(move, move.value, move.value.getDefiningOp()->getNextNode());
      Value(move.value).replaceAllUsesExcept(reshard, reshard);
    }
    DenseMap<std::pair<Value, Attribute>, Value> made;
    for (const Move &move : beforeUses_) {
      const Value value = move.use->get();
      Value &moved = made[{value, move.to.attribute(value.getContext())}];
      // A cache write stands before the attention that it is planned with.
      if (!moved || !moved.getDefiningOp()->isBeforeInBlock(move.use->getOwner()))
        moved = insert(move, value, move.use->getOwner());
      move.use->set(moved);
    }
  }

private:
  struct Move {
    Value value;
    OpOperand *use; ///< Null for a move that serves all uses.
    Sharding to;
    std::string cause;
    bool expected = false;
  };

  static ReshardOp insert(const Move &move, Value input, Operation *before) {
    OpBuilder builder(before);
    const Location location = move.use ? before->getLoc() : input.getLoc();
    auto reshard = ReshardOp::create(builder, location, input, move.cause, move.expected);
    move.to.annotate(reshard);
    return reshard;
  }

  /// What the value's readers find.
  Sharding kept(Value value) const {
    Sharding sharding(mesh_);
    for (const int axis : axes_)
      sharding[axis] =
          sums_[axis].staysPartial(value) ? Sharding::kSum : splits_.cutOf(value, axis);
    // A sum that is wanted only in parts is scattered as it is made.
    if (graph_.sourceOf(value) || llvm::any_of(value.getUsers(), llvm::IsaPred<func::ReturnOp>))
      return sharding;
    for (const int axis : axes_)
      if (sums_[axis].originOf(value) && sharding[axis] == Sharding::kWhole)
        if (const int64_t outer = splits_.neededByAll(value, axis);
            outer != Sharding::kWhole && sharding.admits(axis, outer))
          sharding[axis] = outer;
    return sharding;
  }

  void planResult(OpResult result) {
    if (!isa<RankedTensorType>(result.getType()))
      return;
    const Sharding after = kept(result);
    if (isa<LayerOp>(result.getOwner())) {
      annotations_.emplace_back(result, after);
      return;
    }
    Sharding made(mesh_);
    Operation *origin = result.getOwner();
    for (const int axis : axes_) {
      Operation *summing = sums_[axis].originOf(result);
      made[axis] = summing ? Sharding::kSum : splits_.given(result, axis);
      origin = summing && after[axis] != Sharding::kSum ? summing : origin;
    }
    annotations_.emplace_back(result, made);
    if (made != after)
      afterDefinitions_.push_back({result, nullptr, after, describeSum(result, origin)});
  }

  void planUse(OpOperand &use) {
    OpOperand &tensor = tensorOperand(use);
    const Value value = tensor.get();
    if (!isa<RankedTensorType>(value.getType()))
      return;
    Operation *user = use.getOwner();
    const Sharding from = kept(value);
    Sharding to(mesh_);
    Operation *origin = nullptr;
    for (const int axis : axes_) {
      // Only a value that is handed from one function to another stays partial across them.
      const bool passes = sums_[axis].takesPartial(use) || isa<LayerOp, func::ReturnOp>(user);
      const bool isPartial = from[axis] == Sharding::kSum;
      to[axis] = isPartial && passes ? Sharding::kSum : splits_.needed(use, axis);
      origin = isPartial && !passes ? sums_[axis].originOf(value) : origin;
    }
    if (from == to)
      return;
    const bool gathers = (from.cutAxes() & ~to.cutAxes()) != 0;
    std::string cause = origin ? describeSum(value, origin)
                               : fmt::format("{} needs its operand {}", describe(user),
                                             gathers ? "whole" : "split differently");
    // Sampling from a split vocabulary always gathers one row for each sequence.
    const bool expected =
        isa<ShardOp, SampleOp>(user) ||
        (isa<SliceOp>(user) && llvm::any_of(user->getUsers(), llvm::IsaPred<SampleOp>));
    if (expected && !isa<ShardOp>(user))
      cause = "sampling needs all logits";
    beforeUses_.push_back({value, &tensor, to, std::move(cause), expected});
  }

  Mesh mesh_;
  SmallVector<int> axes_;
  StepGraph graph_;
  Splits splits_;
  std::vector<PartialSums> sums_; ///< By axis.
  std::vector<std::pair<Value, Sharding>> annotations_;
  std::vector<Move> afterDefinitions_, beforeUses_;
};

struct PropagateShardings : impl::PropagateShardingsBase<PropagateShardings> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (meshOf(module).ranks() == 1)
      return;
    for (auto function : module.getOps<func::FuncOp>())
      if (function.isPublic() && function.getNumArguments() > 0) {
        function.emitOpError() << "takes arguments; run -transformer-derive-steps first";
        return signalPassFailure();
      }
    DenseSet<StringRef> applied;
    for (auto function : module.getOps<func::FuncOp>())
      if (function.isPublic())
        for (LayerOp layer : function.getOps<LayerOp>())
          applied.insert(layer.getCallee());
    for (auto function : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
      if (function.isPrivate() && !applied.contains(function.getName()))
        function.erase();
    markOwnedAssignments(module);
    Propagation(module).run();
  }
};

} // namespace
} // namespace llmc
