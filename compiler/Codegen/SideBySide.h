#pragma once

#include "compiler/Codegen/Codegen.h"

namespace llmc {

/// Adds a CUDA kernel whose grid is those of `kernels` end to end, and which takes their pointers
/// in turn. Its kLaunchAttribute has a numerator and a denominator for each. Null if their blocks
/// differ in size.
mlir::func::FuncOp buildSideBySide(mlir::ModuleOp code, llvm::StringRef name,
                                   llvm::ArrayRef<mlir::func::FuncOp> kernels);

} // namespace llmc
