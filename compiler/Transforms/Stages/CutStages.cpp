#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Stages/StagePrograms.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_CUTSTAGES
#include "compiler/Passes.h.inc"

StageProgram::StageProgram(exec::ProgramOp whole, StringRef phase, int64_t stage)
    : program_(OpBuilder(whole).cloneWithoutRegions(whole)) {
  program_.setSymName(fmt::format("{}.{}", phase.str(), stage));
  program_.setStage(stage);
  program_.getRegion().emplaceBlock();
}

ImplicitLocOpBuilder StageProgram::atEnd() {
  return ImplicitLocOpBuilder::atBlockEnd(program_.getLoc(), program_.getBody());
}

Value StageProgram::bufferFor(Value buffer) {
  if (!has(buffer)) {
    for (const Value operand : buffer.getDefiningOp()->getOperands())
      bufferFor(operand);
    atEnd().clone(*buffer.getDefiningOp(), buffers_);
  }
  return buffers_.lookup(buffer);
}

void StageProgram::append(exec::DispatchOp dispatch) {
  for (const Value buffer : dispatch.getBuffers())
    bufferFor(buffer);
  atEnd().clone(*dispatch, buffers_);
}

namespace {

struct CutStages : impl::CutStagesBase<CutStages> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    const int64_t stages = meshOf(module).stages();
    if (stages == 1)
      return;
    const SymbolTable routines(module);
    auto update = routines.lookup<exec::ProgramOp>(kUpdate);
    for (exec::ProgramOp program : llvm::to_vector(module.getOps<exec::ProgramOp>())) {
      if (!program.getTokenBuckets()) {
        program.emitOpError() << "has no buckets; run -exec-assign-buckets first";
        return signalPassFailure();
      }
      if (program != update)
        cutStep(program, stages, routines);
    }
    if (update)
      cutUpdate(update);
  }
};

} // namespace
} // namespace llmc
