#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Prepare/ModelLimits.h"
#include "compiler/Transforms/Prepare/UndefinedResults.h"
#include "kernels/problems/KernelLibrary.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_CHECKMODEL
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

bool isModelType(Type type) {
  if (!hasTokenAxes(type) && !isStatic(type, 1, 3))
    return false;
  const auto tensor = cast<RankedTensorType>(type);
  const Type element = tensor.getElementType();
  return !tensor.getEncoding() &&
         (element.isF32() || element.isSignlessInteger(32) || element.isSignlessInteger(1));
}

bool isModelOp(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<DenseElementsAttr>(constant.getValue());
  return isElementwise(op) || isa<WeightOp, PositionsOp, LayerOp, func::ReturnOp>(op) ||
         op->hasTrait<ForModels>();
}

class Checker {
public:
  Checker(ModelOp model, func::FuncOp forward) : model_(model), forward_(forward) {}

  LogicalResult checkSignature() {
    const FunctionType type = forward_.getFunctionType();
    const auto isOne = [](ArrayRef<Type> types, int64_t rank) {
      return types.size() == 1 && hasTokenAxes(types[0], rank, rank) && isModelType(types[0]);
    };
    if (isOne(type.getInputs(), 2) && getElementTypeOrSelf(type.getInput(0)).isInteger(32) &&
        isOne(type.getResults(), 3) && getElementTypeOrSelf(type.getResult(0)).isF32())
      return success();
    return forward_.emitOpError()
           << "must map tensor<?x?xi32> to logits, tensor<?x?xVxf32>, but is " << type;
  }

  LogicalResult check(Operation *op) {
    if (!isModelOp(op))
      return op->emitOpError() << "cannot be part of a model, which is made of `transformer` ops "
                                  "and elementwise `arith` and `math` ops";
    // Upstream lowers these for one target at most, and a model should compile for both.
    if (isa<math::IPowIOp, math::IsInfOp, math::IsNormalOp>(op))
      return op->emitOpError() << "is not supported; spell it with other elementwise ops";
    for (const Type type : op->getResultTypes())
      if (!isModelType(type))
        return op->emitOpError() << "has type " << type << ", but a model's values are activations "
                                 << "(tensor<?x?x...>) or static tensors, of f32, i32 or i1";
    const bool inLayer = op->getParentOp() != forward_;
    if (auto layer = dyn_cast<LayerOp>(op); layer && (inLayer || layer.getCallee() == kForward))
      return op->emitOpError() << "cannot be inside another layer; use func.call there";
    if (auto attention = dyn_cast<AttentionOp>(op))
      return checkAttention(attention);
    if (auto rule = dyn_cast<DeltaRuleOp>(op))
      return checkHeadSizes(rule, kMaxDeltaRuleDim);
    if (auto weight = dyn_cast<WeightOp>(op))
      return checkWeight(weight, inLayer);
    if (auto matmul = dyn_cast<ExpertLinearOp>(op))
      return checkExperts(matmul);
    if (auto biases = dyn_cast<ExpertBiasOp>(op))
      return checkExperts(biases);
    if (auto embedding = dyn_cast<EmbeddingOp>(op))
      return checkTable(embedding);
    return success();
  }

private:
  static LogicalResult checkHeadSizes(auto op, int64_t limit) {
    if (const int64_t size = std::max(lastSize(op.getKey()), lastSize(op.getValue())); size > limit)
      return op.emitOpError() << "has heads of size " << size << "; the limit is " << limit;
    return success();
  }

  static LogicalResult checkAttention(AttentionOp op) {
    if (op.getModelWidth())
      return op.emitOpError() << "cannot state model_width, which the compiler sets";
    if (const Value values = op.getHeadValues();
        values && !values.getDefiningOp<arith::ConstantOp>())
      if (auto weight = values.getDefiningOp<WeightOp>(); !weight || !weight.getBuffer())
        return op.emitOpError() << "gives no gradient to `per_head`, so that must be a constant or "
                                   "a weight that is a `buffer`";
    for (Operation &inner : op.getScores().getOps()) {
      const bool isKnown =
          isa<arith::ConstantOp, arith::CmpFOp, YieldOp>(inner) || mayBeInEpilogue(&inner);
      const bool isOnScalars = llvm::all_of(inner.getResultTypes(), [&](Type type) {
        return isa<arith::CmpFOp>(inner) || type.isF32();
      });
      if (!isOnScalars)
        return inner.emitOpError() << "gives " << inner.getResultTypes()
                                   << ", but a `scores` region computes in f32; to combine "
                                      "conditions, nest `arith.select`";
      if (!isKnown)
        return inner.emitOpError() << "cannot be in a `scores` region, which has the ops that "
                                      "docs/writing-models.md lists";
    }
    return checkHeadSizes(op, kMaxHeadDim);
  }

  static LogicalResult checkWeight(WeightOp op, bool inLayer) {
    if (!inLayer && op.getName().contains(kLayerPlaceholder))
      return op.emitOpError() << "has " << kLayerPlaceholder << " in its name outside a layer";
    const std::string stored =
        substitute(substitute(op.getName().str(), kLayerPlaceholder, 0), kExpertPlaceholder, 0);
    if (stored.find_first_of("{}") != std::string::npos)
      return op.emitOpError() << "has braces in its name that are neither " << kLayerPlaceholder
                              << " nor " << kExpertPlaceholder;
    if (op.getRole() != Role::Frozen)
      return op.emitOpError() << "cannot state a role; --train decides what is trained";
    if (op.getEncoding() || op.getRounding() || op.getReading() != WeightReading::Values ||
        op.getUnitsOf() != 0)
      return op.emitOpError() << "cannot state how it is kept; --quantize decides that";
    return success();
  }

  /// Kernels trust the ids, so they must be a router's, over just the experts that there are.
  static LogicalResult checkExperts(ExpertLinearOp op) {
    auto route = op.getExperts().getDefiningOp<RouteOp>();
    if (!route)
      return op.emitOpError()
             << "must take its experts from a `transformer.route` in the same function";
    if (const int64_t stacked = op.getWeight().getType().getDimSize(0);
        stacked != lastSize(route.getLogits()))
      return op.emitOpError() << "has " << stacked << " experts, but its router chooses among "
                              << lastSize(route.getLogits());
    return success();
  }

  static LogicalResult checkExperts(ExpertBiasOp op) {
    auto route = op.getExperts().getDefiningOp<RouteOp>();
    if (const int64_t rows = op.getTable().getType().getDimSize(0);
        route && rows != lastSize(route.getLogits()))
      return op.emitOpError() << "has " << rows << " rows, but its router chooses among "
                              << lastSize(route.getLogits()) << " experts";
    return success();
  }

  LogicalResult checkTable(EmbeddingOp op) {
    const int64_t rows = op.getTable().getType().getDimSize(0);
    const int64_t vocabulary = tokenWidth(forward_.getResultTypes()[0]);
    if (op.getIds() == forward_.getArgument(0) && rows < vocabulary)
      return op.emitOpError() << "has " << rows << " rows for a vocabulary of " << vocabulary;
    const int64_t positions = model_.getMaxPositions();
    if (op.getIds().getDefiningOp<PositionsOp>() && rows < positions)
      return op.emitOpError() << "has " << rows << " rows for " << positions << " positions";
    return success();
  }

  ModelOp model_;
  func::FuncOp forward_;
};

/// MLIR keeps any attribute that an op does not know, so a misspelt one would go unnoticed. Names
/// with another prefix are left to other tools.
WalkResult checkAttributes(Operation *op) {
  for (const NamedAttribute attribute : op->getDiscardableAttrs()) {
    const StringRef name = attribute.getName();
    // Passes leave notes for each other under these prefixes, and trust what they find there.
    if (name.starts_with("transformer.") || name.starts_with("exec."))
      return op->emitOpError() << "cannot state " << name << ", which the compiler sets";
    if (name != kScopeAttribute && !name.contains('.'))
      return op->emitOpError() << "has the unknown attribute '" << name << "'";
    if (name == kScopeAttribute && !isa<StringAttr>(attribute.getValue()))
      return op->emitOpError() << "has the scope " << attribute.getValue()
                               << ", which is not a string";
  }
  return WalkResult::advance();
}

LogicalResult checkModule(ModuleOp module) {
  if (module.walk(checkAttributes).wasInterrupted())
    return failure();
  const ModelOp model = findModel(module);
  if (!model)
    return failure();
  if (const auto checkpoints = llvm::to_vector(module.getOps<CheckpointOp>());
      checkpoints.size() > 1)
    return checkpoints[1]->emitOpError() << "is the second, but a model has only one";
  auto forward = module.lookupSymbol<func::FuncOp>(kForward);
  if (!forward)
    return emitError(module.getLoc()) << "a model needs a function named @" << kForward;
  Checker checker(model, forward);
  if (failed(checker.checkSignature()))
    return failure();
  for (Operation &top : *module.getBody()) {
    if (!isa<ModelOp, CheckpointOp, func::FuncOp>(top))
      return top.emitOpError() << "must be inside a function";
    if (auto function = dyn_cast<func::FuncOp>(top);
        function && llvm::is_contained({kPrefill, kDecode, kScore, kTrain, kEvaluate, kUpdate,
                                        kSettle, kCodeModule},
                                       function.getName()))
      return top.emitOpError() << "has a name that the compiler needs for a step of its own";
    if (auto function = dyn_cast<func::FuncOp>(top))
      for (Operation &op : function.getOps())
        if (failed(checker.check(&op)))
          return failure();
  }
  return success(succeeded(checkLimits(forward)) && succeeded(ruleOutUndefinedResults(forward)));
}

struct CheckModel : impl::CheckModelBase<CheckModel> {
  void runOnOperation() override {
    if (failed(checkModule(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace llmc
