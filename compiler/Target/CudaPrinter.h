// Prints an epilogue as CUDA C++, which NVRTC inlines into a tuned kernel.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace llmc {

/// The definition of `epilogue` that kernels/problems/KernelLibrary.h asks for.
std::string printCudaEpilogue(mlir::func::FuncOp function);

/// That of `wideEpilogue`, for kernels/cuda/WideEpilogue.cuh. Where its sums or its results are
/// `rounded` to 16 bits, it uses the short forms of division, `exp` and `tanh`.
std::string printWideCudaEpilogue(mlir::func::FuncOp function, bool rounded);

/// The same for what buildScores() made.
std::string printCudaScores(mlir::func::FuncOp function);

} // namespace llmc
