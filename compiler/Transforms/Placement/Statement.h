// States scheduled programs as a placement problem.
#pragma once

#include "compiler/Transforms/Placement/Problem.h"
#include "dialects/Exec/Exec.h"
#include "runtime/report/Datasheet.h"

namespace llmc::placement {

/// The programs of one use, and what the problem's numbers stand for in them.
class Statement {
public:
  /// `achieved` gives each dispatch its time. The problem has no budget and no rates yet.
  Statement(mlir::ModuleOp module, Use use, const Roofline &achieved);

  Problem problem;
  std::vector<exec::ProgramOp> programs; ///< As the problem's. It has no @update among them.
  std::vector<exec::WeightOp> weights;   ///< One op for each tensor.

  /// The tensor that a buffer is, or is an array beside.
  std::optional<int32_t> tensorOf(mlir::Value buffer) const;

private:
  llvm::DenseMap<mlir::Attribute, int32_t> tensors_; ///< By the attributes of their ops.
};

} // namespace llmc::placement
