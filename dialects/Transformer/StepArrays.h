// Ops that read the arrays of a step. `window` is that of the caches that an array belongs to.
#pragma once

#include "dialects/Transformer/Transformer.h"

namespace llmc::transformer {

/// One i32 for each of those rows.
inline mlir::Value stepIntegers(mlir::ImplicitLocOpBuilder &builder, StepArray array,
                                Rows rows = Rows::Tokens, int64_t window = 0) {
  constexpr int64_t kDynamic = mlir::ShapedType::kDynamic;
  const auto type = mlir::RankedTensorType::get({kDynamic, kDynamic}, builder.getI32Type());
  return StepArrayOp::create(builder, withRows(type, rows), array, window);
}

/// An array whose layout only a tuned kernel knows.
inline mlir::Value stepState(mlir::ImplicitLocOpBuilder &builder, StepArray array,
                             int64_t window = 0) {
  return StepArrayOp::create(builder, builder.getType<StateType>(), array, window);
}

} // namespace llmc::transformer
