// The scalar functions that are generated for routines, and how they are to be launched.
#pragma once

#include "compiler/Analysis/Model.h"
#include "compiler/Target/Architecture.h"
#include "dialects/Exec/Exec.h"

namespace llmc {

/// On a kernel: threads in a block (on the CPU, the least work for a thread), then the numerator
/// and denominator of its grid size for one row.
inline constexpr llvm::StringLiteral kLaunchAttribute = "exec.launch";
/// On an epilogue: which of the routine's buffers its pointer arguments are. On CUDA, it marks
/// all functions that reach their kernels as C++.
inline constexpr llvm::StringLiteral kOperandsAttribute = "exec.operands";

/// Ends the name of an epilogue's wide form, which is for a run of kRunColumns sums.
inline constexpr llvm::StringLiteral kWideSuffix = ".wide";
inline constexpr int64_t kRunColumns = 8;

/// Adds a kernel that takes a pointer for each of the routine's buffers, then the row count.
/// `routine` is a copy, which this decomposes.
void buildCpuKernel(mlir::ModuleOp code, mlir::func::FuncOp routine);
void buildCudaKernel(mlir::ModuleOp code, mlir::func::FuncOp routine, const Architecture &target);

/// Adds a projection's epilogue, in the form that kernels/problems/KernelLibrary.h asks for.
void buildEpilogue(mlir::ModuleOp code, mlir::func::FuncOp routine, const Architecture &target);

/// Adds the `scores` region of an attention op, in the form that ScoreOptions asks for.
void buildScores(mlir::ModuleOp code, llvm::StringRef name, mlir::Operation *attention,
                 const Architecture &target);

/// Starts a function of `pointers` pointers and then `others`, and moves `builder` into it.
mlir::func::FuncOp startFunction(mlir::ImplicitLocOpBuilder &builder, llvm::StringRef name,
                                 size_t pointers, mlir::TypeRange others);

/// The CPU runtime passes pointers as an array. This makes `function` private and adds, under its
/// name, one that unpacks its first `pointers` arguments from such an array and calls it.
mlir::func::FuncOp wrapForCpu(mlir::func::FuncOp function, size_t pointers);

} // namespace llmc
