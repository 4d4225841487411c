// Megatron's layout, found from a model's structure and not from its names.
#pragma once

#include "dialects/Transformer/Transformer.h"

#include "llvm/ADT/StringMap.h"

namespace llmc {

/// The attention that takes the columns of a matmul as its heads.
struct HeadUse {
  transformer::AttentionOp attention; ///< Null if there is none.
  bool isQuery = false;
};
HeadUse findHeadUse(mlir::Value columns);

/// By weight name, the dimension to split. A matmul whose columns reach only other matmuls, one
/// by one or head by head, is split by its outputs, and those by their inputs.
llvm::StringMap<unsigned> findParallelMatmuls(mlir::func::FuncOp function);

} // namespace llmc
