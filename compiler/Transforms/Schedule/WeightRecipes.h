// Compiles the loading of weights: which stored rows go where on the device.
#pragma once

#include "compiler/Analysis/Projection.h"
#include "dialects/Exec/Exec.h"

namespace llmc {

struct WeightContext {
  mlir::Type matrixType;        ///< Vectors are small, and stay f32.
  std::optional<int64_t> layer; ///< What "{layer}" stands for.
};

/// The weight as the model declares it.
exec::WeightOp loadWeight(mlir::ImplicitLocOpBuilder &builder, transformer::WeightOp weight,
                          const WeightContext &context);

/// The weights of all the matmuls as one matrix for each expert, in which the two columns of every
/// pair come from adjacent rows.
exec::WeightOp loadMergedWeight(mlir::ImplicitLocOpBuilder &builder, const Projection &projection,
                                const WeightContext &context);

} // namespace llmc
