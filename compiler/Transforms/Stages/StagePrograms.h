// Builds the programs of pipeline stages from pieces of a whole one.
#pragma once

#include "dialects/Exec/Exec.h"

#include "mlir/IR/IRMapping.h"

namespace llmc {

/// One stage's program, while it is being filled.
class StageProgram {
public:
  /// It stands before `whole`, and has its buckets.
  StageProgram(exec::ProgramOp whole, llvm::StringRef phase, int64_t stage);

  exec::ProgramOp op() const { return program_; }
  mlir::ImplicitLocOpBuilder atEnd();

  bool has(mlir::Value buffer) const { return buffers_.contains(buffer); }
  /// Makes `own` stand for a buffer of the whole program.
  void bind(mlir::Value buffer, mlir::Value own) { buffers_.map(buffer, own); }
  /// What stands for a buffer of the whole program. A copy of its op, unless it was bound.
  mlir::Value bufferFor(mlir::Value buffer);
  void append(exec::DispatchOp dispatch);

private:
  exec::ProgramOp program_;
  mlir::IRMapping buffers_;
};

/// Replaces a program that works on tokens by those of `stages` stages.
void cutStep(exec::ProgramOp whole, int64_t stages, const mlir::SymbolTable &routines);

/// The same for the update, once the other programs of training are cut.
void cutUpdate(exec::ProgramOp whole);

} // namespace llmc
