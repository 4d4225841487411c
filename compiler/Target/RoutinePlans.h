// Chooses the kernels for one routine.
#pragma once

#include "compiler/Target/ProblemPlanner.h"
#include "dialects/Exec/Exec.h"

namespace llmc {

/// The largest sizes at which any program runs a routine.
struct RoutineLimits {
  int64_t rows = 1, sequences = 1, context = 1;
  bool runsInLayers = false; ///< Unlike a head.
};

/// A routine as its planner sees it. Its buffers are its arguments, then its results.
struct RoutineView {
  mlir::func::FuncOp function;
  RoutineLimits limits;
  DataType modelType;
  ProblemPlanner *planner;
  std::string scores; ///< ScoreOptions::code. stateProblem() sets it.

  /// For an argument or a result; -1 for a value in between.
  int64_t bufferOf(mlir::Value value) const;
  /// Of the op's operands and then its results, which is the order that kernel problems have.
  llvm::SmallVector<int64_t> buffersOf(mlir::Operation *op) const;
  DataType storageOf(mlir::Value value) const;
  /// A window that no sequence can fill is none.
  int64_t windowOf(std::optional<uint64_t> window) const;
};

template <typename Op>
float softCapOf(Op op) {
  return op.getSoftCap() ? op.getSoftCap()->convertToFloat() : 0;
}

/// Also moves the buffers of the op's `per_head` operands to where `Problem` has them.
template <typename Problem>
ScoreOptions scoreOptionsOf(auto attention, const RoutineView &routine,
                            llvm::SmallVector<int64_t> &buffers) {
  const mlir::OperandRange vectors = attention.getPerHead();
  if (!vectors.empty()) {
    const auto *first = buffers.begin() + vectors.getBeginOperandIndex();
    buffers.erase(first, first + vectors.size());
    // Those in between are not read.
    buffers.resize(Problem::kSinks, int64_t{buffers[0]});
    for (const mlir::Value value :
         {attention.getSinkLogits(), attention.getHeadValues(), attention.getSeeds()})
      buffers.push_back(value ? routine.bufferOf(value) : int64_t{buffers[0]});
  }
  return {attention.getSinks(), attention.getHeadValues() != nullptr, routine.scores};
}

DeltaRuleShape deltaRuleShapeOf(mlir::Operation *op, const RoutineView &routine);

/// The `module` of a launch whose kernel is in the generated code.
inline constexpr int32_t kGeneratedModule = -2;

/// `code` is the routine's generated kernel, epilogue or scores, if it has one. The plan's operands
/// are numbered as the routine's buffers are.
RoutinePlan planRoutine(const RoutineView &routine, mlir::func::FuncOp code,
                        const Architecture &target);
RoutinePlan planGenerated(mlir::func::FuncOp kernel, int64_t buffers, const Architecture &target);

struct StatedProblem {
  KernelProblem problem;
  llvm::SmallVector<int64_t> buffers; ///< The routine's, for each of the problem's operands.
};
/// Of a routine that is not generated.
StatedProblem stateProblem(RoutineView routine, mlir::func::FuncOp code,
                           const Architecture &target);

/// `buffers` starts as buffersOf(op), and ends with the routine's buffer for each of the problem's
/// operands.
KernelProblem trainingProblemOf(mlir::Operation *op, const RoutineView &routine,
                                llvm::SmallVector<int64_t> &buffers);

} // namespace llmc
