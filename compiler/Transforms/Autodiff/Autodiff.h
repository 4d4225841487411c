// Reverse-mode differentiation of functions of `transformer` ops.
#pragma once

#include "dialects/Transformer/Transformer.h"

#include "llvm/ADT/StringMap.h"

namespace llmc {

/// On a layer's backward function: how many of its first arguments its forward function saved, as
/// that function's last results.
inline constexpr llvm::StringLiteral kSavedCount = "transformer.saved";

class Autodiff {
public:
  explicit Autodiff(mlir::SymbolTable &symbols) : symbols_(symbols) {}

  /// The values of `body` that depend on a trained weight, or on one of `arguments`.
  llvm::DenseSet<mlir::Value> findActive(mlir::Block &body, mlir::ValueRange arguments = {});

  struct Seed {
    mlir::Value value, gradient;
  };
  /// Adds, where `builder` stands, the backward pass of all the ops before it, starting from the
  /// gradients in `seeds`. Trained weights accumulate their gradients. Each layer is replaced by a
  /// forward function that saves what its backward function needs.
  mlir::LogicalResult addBackwardPass(mlir::ImplicitLocOpBuilder &builder,
                                      llvm::ArrayRef<Seed> seeds);

private:
  class Sweep;
  struct LayerDerivative {
    mlir::func::FuncOp forward, backward;
  };

  /// For each argument, '1' if it is active and '0' if not; likewise for results.
  using Mask = std::string;
  Mask activeResults(mlir::func::FuncOp function, const Mask &arguments);
  mlir::FailureOr<LayerDerivative> derive(mlir::func::FuncOp function, const Mask &arguments);

  mlir::SymbolTable &symbols_;
  llvm::StringMap<Mask> activeResults_; ///< This and the next are by function name and mask.
  llvm::StringMap<LayerDerivative> derivatives_;
};

} // namespace llmc
