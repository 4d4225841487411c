// How scalar ops are written in CUDA C++.
#pragma once

#include "mlir/IR/Operation.h"

namespace llmc {

/// An expression in which $0, $1 and $2 stand for the operands and $T for the result's type. It
/// covers what compiler/Analysis/Projection.h lets into an epilogue, and what code generation adds.
/// If the result is `rounded` to 16 bits, division, `exp` and `tanh` take their short forms.
std::string cudaSpellingOf(mlir::Operation &op, bool rounded);

} // namespace llmc
