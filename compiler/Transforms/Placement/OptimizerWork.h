// The optimizer's work on offloaded tensors, which moves from @update into the other programs.
#pragma once

#include "compiler/Transforms/Placement/Plan.h"
#include "compiler/Transforms/Placement/Statement.h"

#include <map>

namespace llmc::placement {

/// The train step sums the squares of their gradients as it finishes each. Their AdamW runs during
/// the next train step, or in @settle.
class OptimizerWork {
public:
  /// Borrows all of these.
  OptimizerWork(mlir::SymbolTable &symbols, exec::ProgramOp update, const Statement &statement,
                const Plan &plan);

  /// Zeroes the sum of squares, at the start of the train step.
  void startSum(mlir::ImplicitLocOpBuilder &builder);
  void addSquares(mlir::ImplicitLocOpBuilder &builder, int32_t tensor, mlir::Value gradient);
  /// `arrays` has one buffer for each Array, of so many elements.
  void addAdamW(mlir::ImplicitLocOpBuilder &builder, llvm::SmallVector<mlir::Value> arrays,
                DataType type, int64_t elements, int32_t stream, transformer::When when);

  /// Takes the moved work out of @update, and has it pass the settings to where that work now is.
  void finishUpdate();

private:
  llvm::StringRef adamWRoutine(DataType type, int64_t elements, bool onHost);

  mlir::SymbolTable &symbols_;
  exec::ProgramOp update_;
  const Plan &plan_;
  std::vector<exec::DispatchOp> moved_;
  llvm::DenseMap<int32_t, exec::DispatchOp> squareSums_; ///< By tensor.
  std::map<std::tuple<DataType, int64_t, bool>, mlir::func::FuncOp> adamWRoutines_;
  mlir::Value sum_;
};

} // namespace llmc::placement
