#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Passes.h"
#include "compiler/Target/Architecture.h"
#include "compiler/Transforms/Fusion/Regions.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_FORMPROJECTIONS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

constexpr StringLiteral kMerged = "merged projections";

Status checkTuned(Operation *matmul, const KernelLibrary &library) {
  if (!storedMatrixOf(matmul))
    return fail("its matrix is not a `transformer.weight` of the same function");
  const int64_t sizeK = lastSize(matmul->getOperand(0));
  if ((!isTransposed(matmul) || isShallowMatmul(matmul)) && !library.takesK(sizeK))
    return fail("this target's kernels do not take an inner size of {}", sizeK);
  const std::optional<Encoding> encoding = encodingOf(storedMatrixOf(matmul));
  if (!encoding || isTransposed(matmul))
    return {};
  if (!encoding->isGrouped() && !library.takesQuantizedK(sizeK))
    return fail("this target's 8-bit kernels do not take an inner size of {}", sizeK);
  if (const int64_t width = lastSize(matmul->getResult(0));
      encoding->isGrouped() && isa<ExpertLinearOp>(matmul) && width % kStripRows != 0)
    return fail("an expert's {} quantized rows are no multiple of {}", width, kStripRows);
  return {};
}

/// Whether two matmuls differ in their weights alone.
bool shareInput(Operation *left, Operation *right) {
  return left->getName() == right->getName() && left->getOperand(0) == right->getOperand(0) &&
         llvm::equal(left->getOperands().drop_front(2), right->getOperands().drop_front(2));
}

std::string describeWidths(ArrayRef<Operation *> matmuls) {
  std::string widths;
  for (Operation *matmul : matmuls)
    widths += fmt::format("{}{}", widths.empty() ? "" : " + ", lastSize(matmul->getResult(0)));
  return fmt::format("{} matmuls of one input run as one of {} columns", matmuls.size(), widths);
}

struct FormProjections : impl::FormProjectionsBase<FormProjections> {
  using Base::Base;

  Status checkMerge(Operation *left, Operation *right) const {
    if (!merge)
      return fail("its switch is off");
    if (isTraining(left) || isTransposed(left) || isTransposed(right))
      return fail("each weight is kept as it is stored");
    if (shardsOf(storedMatrixOf(left)) != shardsOf(storedMatrixOf(right)))
      return fail("the replicas divide only one of their weights");
    if (WeightOp first = storedMatrixOf(left), second = storedMatrixOf(right);
        first.getEncoding() != second.getEncoding() ||
        first.getRounding() != second.getRounding() || first.getReading() != second.getReading())
      return fail("their weights are kept in different types");
    for (Operation *matmul : {left, right})
      if (const int64_t width = lastSize(matmul->getResult(0)); width % 2 != 0)
        return fail("a width of {} is odd, and kernels take columns in pairs", width);
    return {};
  }

  /// `ofInput` numbers the groups whose matmuls have the same first operand as this one.
  void addToGroup(Operation *matmul, SmallVectorImpl<SmallVector<Operation *>> &groups,
                  SmallVectorImpl<size_t> &ofInput) const {
    for (const size_t number : ofInput) {
      SmallVector<Operation *> &group = groups[number];
      if (!shareInput(group[0], matmul))
        continue;
      const Status status = checkMerge(group[0], matmul);
      if (status.ok())
        return group.push_back(matmul);
      noteNotFused(matmul, kMerged, status.message());
    }
    ofInput.push_back(groups.size());
    groups.push_back({matmul});
  }

  void runOnOperation() override {
    const Result<Architecture> target = Architecture::parse(architecture.getValue());
    if (!target.ok()) {
      emitError(getOperation().getLoc()) << target.status().message();
      return signalPassFailure();
    }
    const std::unique_ptr<KernelLibrary> library = target->kernelLibrary();
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      SmallVector<SmallVector<Operation *>> groups;
      DenseMap<Value, SmallVector<size_t>> byInput;
      for (Operation &op : function.getOps()) {
        if (!isMatmul(&op))
          continue;
        if (const Status status = checkTuned(&op, *library); status.ok())
          addToGroup(&op, groups, byInput[op.getOperand(0)]);
        else
          noteNotFused(&op, "tuned matmul", status.message());
      }
      for (const SmallVector<Operation *> &group : groups) {
        if (group.size() > 1)
          noteFused(group[0], kMerged, describeWidths(group));
        fuse(group, FusionKind::Projection);
      }
    }
  }
};

} // namespace
} // namespace llmc
