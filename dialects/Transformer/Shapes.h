// The shapes of the dialect's tensors. An activation has two dynamic axes, then a static shape for
// each token.
#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

namespace llmc::transformer {

inline constexpr int64_t kTokenAxes = 2;
/// Far above any real model, and low enough that no product of sizes overflows.
inline constexpr int64_t kMaxAxisSize = int64_t{1} << 24;
inline constexpr int64_t kMaxStaticElements = int64_t{1} << 40;

bool hasTokenAxes(mlir::Type type, int64_t minRank = kTokenAxes, int64_t maxRank = 8);
bool isStatic(mlir::Type type, int64_t minRank, int64_t maxRank);
inline bool isRate(mlir::FloatAttr rate) {
  return rate.getValueAsDouble() >= 0 && rate.getValueAsDouble() <= 1;
}

inline mlir::RankedTensorType tensorType(mlir::Value value) {
  return mlir::cast<mlir::RankedTensorType>(value.getType());
}

/// The static axes: all of them, for a tensor that has no token axes.
llvm::ArrayRef<int64_t> tokenShape(mlir::Type type);
/// The number of elements in tokenShape().
int64_t tokenWidth(mlir::Type type);
inline int64_t lastSize(mlir::Value value) { return tensorType(value).getShape().back(); }

/// An f32 activation with the rows of `like`.
mlir::RankedTensorType withTokenShape(mlir::Type like, llvm::ArrayRef<int64_t> shape);
mlir::RankedTensorType withLastSize(mlir::Type type, int64_t size);

} // namespace llmc::transformer
