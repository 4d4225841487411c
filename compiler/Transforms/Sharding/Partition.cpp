#include "compiler/Analysis/Model.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Sharding/OwnedAssignments.h"
#include "compiler/Transforms/Sharding/Resharding.h"
#include "compiler/Transforms/Sharding/StepGraph.h"
#include "dialects/Transformer/Formula.h"

#include <numeric>

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_PARTITION
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// A type with as many elements as one of `shards` has of `type`.
RankedTensorType heldType(RankedTensorType type, int64_t shards) {
  SmallVector<int64_t> shape(type.getShape());
  for (int64_t &size : shape) {
    const int64_t common = std::gcd(size, shards);
    size /= common;
    shards /= common;
  }
  return type.clone(shape);
}

/// The width of the residual stream, by which a gather counts as large.
int64_t hiddenSizeOf(ModuleOp module) {
  int64_t size = 1;
  module.walk([&](EmbeddingOp embedding) { size = std::max(size, lastSize(embedding)); });
  return size;
}

class FunctionPartitioner {
public:
  FunctionPartitioner(func::FuncOp function, const Mesh &mesh, bool narrowSums, int64_t hiddenSize)
      : function_(function), mesh_(mesh), builder_(function.getLoc(), function.getContext()),
        narrowSums_(narrowSums), hiddenSize_(hiddenSize) {}

  void run() {
    const auto ops = llvm::to_vector(llvm::make_pointer_range(function_.getOps()));

    for (const Value argument : function_.getArguments())
      shrink(argument);
    for (Operation *op : ops)
      for (const Value result : op->getResults())
        shrink(result);

    // Replacing values comes last, since the tables are by value.
    SmallVector<std::pair<Operation *, Value>> replacements;
    for (Operation *op : ops) {
      builder_.setInsertionPoint(op);
      builder_.setLoc(op->getLoc());
      if (auto reshard = dyn_cast<ReshardOp>(op))
        replacements.emplace_back(op, lower(reshard));
      else if (isa<ShardOp>(op))
        replacements.emplace_back(op, op->getOperand(0));
      else if (auto keep = dyn_cast<KeepOwnedOp>(op))
        replacements.emplace_back(
            op, masked(keep.getInput(), maskOf(keep.getExperts(), keep.getCuts())));
      else
        adapt(op);
    }
    for (const auto &[op, value] : llvm::reverse(replacements)) {
      op->getResult(0).replaceAllUsesWith(value);
      op->erase();
    }
    for (const std::function<void()> &mask : lookups_)
      mask();
    function_.walk([](Operation *op) {
      if (!isa<WeightOp>(op))
        Sharding::erase(op);
      unmarkOwned(op);
    });
    updateSignature(function_);
  }

private:
  void shrink(Value value) {
    const auto type = dyn_cast<RankedTensorType>(value.getType());
    if (!type)
      return;
    const Sharding sharding = Sharding::of(value, mesh_);
    wholeTypes_[value] = type;
    value.setType(sharding.localType(type));
    if (auto weight = value.getDefiningOp<WeightOp>();
        weight && sharding.cutAxes() != 0 && !weight->hasAttr(kModelShape))
      weight->setAttr(kModelShape, builder_.getDenseI64ArrayAttr(type.getShape()));
  }

  Value lower(ReshardOp reshard) {
    const RankedTensorType whole = wholeTypes_.at(reshard);
    const int64_t width = tokenWidth(whole);
    Resharding resharding(builder_, mesh_, reshard.getInput(), whole,
                          Sharding::of(reshard.getInput(), mesh_), reshard.getCause());
    // Gradients and the statistics of a row keep their precision.
    const Value moved = resharding.moveTo(Sharding::of(reshard, mesh_),
                                          narrowSums_ && hasTokenAxes(whole) && width > 1);
    const bool isLarge = hasTokenAxes(whole) ? width >= hiddenSize_ : whole.getRank() > 1;
    if (resharding.hasGathered() && isLarge && !reshard.getExpected())
      emitWarning(reshard.getLoc())
          << "gathering " << width << " elements" << (hasTokenAxes(whole) ? " for each token" : "")
          << ", which the layout did not ask for: " << reshard.getCause();
    return moved;
  }

  void adapt(Operation *op) {
    if (auto shardable = dyn_cast<ShardingOpInterface>(op)) {
      shardable.adaptToShares(llvm::map_to_vector(
          op->getOperands(), [&](Value operand) -> Type { return wholeTypes_.lookup(operand); }));
      planLookup(op);
    } else if (auto accumulate = dyn_cast<AccumulateOp>(op)) {
      scatterGradient(accumulate);
    } else if (auto sum = dyn_cast<SquareSumOp>(op)) {
      WeightOp weight = weightBehind(sum.getGradient());
      const int64_t shares = shardsOf(weight) * mesh_.size(Sharding::of(weight, mesh_).cutAxes());
      sum.setElements(weight.getType().getNumElements() / shardsOf(weight));
      sum.setCopies(mesh_.ranks() / mesh_.stages() / shares);
    } else if (auto update = dyn_cast<AdamWOp>(op)) {
      auto weight = update.getWeight().getDefiningOp<WeightOp>();
      if (shardsOf(weight) > 1)
        update.getWeightMutable().set(
            HeldOp::create(builder_, heldType(weight.getType(), shardsOf(weight)), weight));
    }
  }

  void scatterGradient(AccumulateOp accumulate) {
    WeightOp weight = weightBehind(accumulate.getGradient());
    const int64_t shards = shardsOf(weight);
    if (shards == 1)
      return;
    const AxisSet replicas = mesh_.axesNamed(kBatchAxis);
    Value sums = accumulate.getInput();
    // The replicas have the same gradient already, and are about to add it up.
    if ((Sharding::of(sums, mesh_).axesWith(Sharding::kSum) & replicas) == 0)
      sums = Term(builder_, sums).times(1.0 / static_cast<double>(shards));
    const RankedTensorType held = heldType(weight.getType(), shards);
    accumulate.getInputMutable().set(CollectiveOp::create(
        builder_, held, Exchange::ReduceScatter, sums, replicas, shards, held.getNumElements(), 0,
        false, "the gradient of " + weight.getName().str()));
  }

  /// A rank that lacks the row for an id skips it, or uses some other row that counts for nothing.
  void planLookup(Operation *op) {
    const FactorRule rule = cast<ShardingOpInterface>(op).getFactorRule();
    if (!rule.ids)
      return;
    const bool writesTable = isStatic(op->getResult(0).getType(), 1, 3);
    const Value table = writesTable ? op->getResult(0) : op->getOperand(1);
    const Sharding sharding = Sharding::of(table, mesh_);
    SmallVector<Attribute> cuts;
    for (const CutAttr cut : sharding.cuts(wholeTypes_.at(table), sharding.cutAxes()))
      if (cut.getDimension() == 0)
        cuts.push_back(cut);
    if (!cuts.empty())
      lookups_.emplace_back(
          [this, op, writesTable, ids = *rule.ids, list = builder_.getArrayAttr(cuts)] {
            maskLookup(op, op->getOpOperand(ids), list, writesTable);
          });
  }

  Value maskOf(Value ids, ArrayAttr cuts) {
    SmallVector<int64_t> shape(tokenShape(ids.getType()));
    shape.push_back(1);
    return OwnsIdsOp::create(builder_, withTokenShape(ids.getType(), shape), ids,
                             readCoordinates(builder_), cuts);
  }

  /// What the mask hides may be undefined, so no product with 0 would do.
  Value masked(Value value, Value mask) {
    SmallVector<int64_t> shape(tokenShape(mask.getType()));
    shape.resize(tokenShape(value.getType()).size(), 1);
    if (ArrayRef<int64_t>(shape) != tokenShape(mask.getType()))
      mask = ReshapeOp::create(builder_, withTokenShape(mask.getType(), shape), mask);
    const Term owned(builder_, BroadcastOp::create(builder_, value.getType(), mask));
    return Term(builder_, value).where(owned, arith::CmpFPredicate::OGT, owned.constant(0));
  }

  void maskLookup(Operation *op, OpOperand &ids, ArrayAttr cuts, bool writesTable) {
    builder_.setInsertionPoint(op);
    builder_.setLoc(op->getLoc());
    const Value wholeIds = ids.get();
    if (ownedAxesOf(op) != 0 || isa<OuterProductOp>(op)) {
      // Matmuls merge only if they have the same ids.
      Value &own = ownExperts_[{wholeIds, cuts}];
      if (!own)
        own = OwnExpertsOp::create(builder_, wholeIds.getType(), wholeIds,
                                   readCoordinates(builder_), cuts);
      ids.set(own);
      return op->setAttr(kOwners, builder_.getI64IntegerAttr(mesh_.size(axesOf(cuts))));
    }
    const Value mask = maskOf(wholeIds, cuts);
    ids.set(LocalIdsOp::create(builder_, wholeIds.getType(), wholeIds, readCoordinates(builder_),
                               cuts));
    if (writesTable)
      return op->setOperand(0, masked(op->getOperand(0), mask));
    builder_.setInsertionPointAfter(op);
    const Value result = masked(op->getResult(0), mask);
    op->getResult(0).replaceAllUsesExcept(result, result.getDefiningOp());
  }

  func::FuncOp function_;
  const Mesh &mesh_;
  ImplicitLocOpBuilder builder_;
  bool narrowSums_;
  int64_t hiddenSize_;

  DenseMap<Value, RankedTensorType> wholeTypes_;
  DenseMap<std::pair<Value, Attribute>, Value> ownExperts_; ///< By the ids and the cuts.
  std::vector<std::function<void()>> lookups_;
};

struct Partition : impl::PartitionBase<Partition> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    const Mesh mesh = meshOf(module);
    if (mesh.ranks() == 1)
      return;
    ModelOp model = findModel(module);
    if (!model)
      return signalPassFailure();
    // A sum in f16 could overflow where the f32 residual stream would not.
    const bool narrowSums = model.getDtype().isBF16();
    const int64_t hiddenSize = hiddenSizeOf(module);
    for (const func::FuncOp function : module.getOps<func::FuncOp>())
      FunctionPartitioner(function, mesh, narrowSums, hiddenSize).run();
  }
};

} // namespace
} // namespace llmc
