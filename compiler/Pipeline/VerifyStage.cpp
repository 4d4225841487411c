#include "compiler/Pipeline/VerifyStage.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "dialects/Exec/Exec.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

// Each of these says how `op` breaks its stage's promise, or returns null.

const char *afterInput(Operation *op) {
  if (isa<func::CallOp>(op))
    return "is not inlined";
  return op->hasAttr(kScopeAttribute) ? "has its scope outside its location" : nullptr;
}

const char *afterRaise(Operation *op) {
  if (isa<ModuleOp>(op) && op->hasAttr(kMesh) && !op->hasAttr(kLayout))
    return "has a mesh and no layout";
  if (isa<ShardOp>(op) && !op->getParentOfType<ModuleOp>()->hasAttr(kMesh))
    return "is left without a mesh";
  return nullptr;
}

const char *afterDerive(Operation *op) {
  if (auto step = dyn_cast<func::FuncOp>(op); step && step.isPublic() && step.getNumArguments() > 0)
    return "takes arguments in place of step arrays";
  if (isa<DropoutOp>(op))
    return "has no noise";
  return isa<SequenceOpInterface, PositionsOp>(op) ? "still takes whole sequences" : nullptr;
}

const char *afterShard(Operation *op) {
  return isa<ShardOp, ReshardOp>(op) ? "is not partitioned" : nullptr;
}

const char *afterFuse(Operation *op) {
  const bool needsNoKernel =
      isa<FusionOp, LayerOp, ReshapeOp, func::ReturnOp>(op) || op->hasTrait<BufferSource>();
  return isa_and_present<func::FuncOp>(op->getParentOp()) && !needsNoKernel
             ? "is in no fusion region"
             : nullptr;
}

const char *afterSchedule(Operation *op) {
  if (auto function = dyn_cast<func::FuncOp>(op); function && !exec::kindOf(function))
    return "is neither a program nor a routine";
  return isa<FusionOp, LayerOp>(op) ? "is not outlined" : nullptr;
}

const char *afterBucket(Operation *op) {
  if (auto program = dyn_cast<exec::ProgramOp>(op)) {
    if (!program.getTokenBuckets() || !program.getSequenceBuckets() || !program.getContextBuckets())
      return "has no buckets";
    return program.getArenaBytes() ? nullptr : "has no arena";
  }
  auto alloc = dyn_cast<exec::AllocOp>(op);
  return alloc && !alloc.getOffset() ? "has no offset" : nullptr;
}

const char *afterCodegen(Operation *op) {
  auto parent = op->getParentOfType<ModuleOp>();
  if (!parent)
    return SymbolTable::lookupSymbolIn(op, kCodeModule) ? nullptr : "has no generated code";
  const bool isOnTensors =
      isa_and_present<TransformerDialect, linalg::LinalgDialect, tensor::TensorDialect>(
          op->getDialect());
  return isOnTensors && parent->getParentOp() ? "is not scalar code" : nullptr;
}

/// By Stage.
constexpr std::array kChecks = {afterInput, afterRaise,    afterDerive, afterShard,
                                afterFuse,  afterSchedule, afterBucket, afterCodegen};
static_assert(kChecks.size() == kStageNames.size());

struct VerifyStage : PassWrapper<VerifyStage, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(VerifyStage)

  explicit VerifyStage(Stage checked) {
    stage = std::string(kStageNames[static_cast<int>(checked)]);
  }
  VerifyStage(const VerifyStage &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "llmc-verify-stage"; }
  StringRef getDescription() const override { return "Checks what a stage promises the next"; }

  void runOnOperation() override {
    markAllAnalysesPreserved();
    const std::optional<Stage> checked = stageNamed(stage.getValue());
    if (!checked) {
      emitError(getOperation().getLoc()) << "unknown stage '" << stage << "'";
      return signalPassFailure();
    }
    const WalkResult walked = getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      const char *fault = kChecks[static_cast<int>(*checked)](op);
      if (!fault)
        return WalkResult::advance();
      op->emitOpError() << fault << " after the " << stage
                        << " stage; in `llmc compile` that is a fault of llmc, so report it with "
                           "the file that --reproducer writes";
      return WalkResult::interrupt();
    });
    if (walked.wasInterrupted())
      signalPassFailure();
  }

  Option<std::string> stage{*this, "stage", llvm::cl::desc("The stage that has just run")};
};

} // namespace

std::unique_ptr<Pass> createVerifyStage(Stage stage) {
  return std::make_unique<VerifyStage>(stage);
}

} // namespace llmc
