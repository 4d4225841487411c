// Turns a change of sharding into collectives and local slices.
#pragma once

#include "compiler/Analysis/Sharding.h"

namespace llmc {

/// The step array of this rank's coordinates.
mlir::Value readCoordinates(mlir::ImplicitLocOpBuilder &builder);

/// One tensor on its way from one sharding to another.
class Resharding {
public:
  /// `share` is this rank's part, under `from`, of a tensor of type `whole`.
  Resharding(mlir::ImplicitLocOpBuilder &builder, const Mesh &mesh, mlir::Value share,
             mlir::RankedTensorType whole, Sharding from, llvm::StringRef cause);

  /// Returns the rank's share under `to`. With `narrowSums`, sums travel in the matmuls' type.
  mlir::Value moveTo(const Sharding &to, bool narrowSums);
  bool hasGathered() const { return hasGathered_; }

private:
  /// The first of `axes`, and those after it whose cuts in `sharding` each continue the last.
  static AxisSet leadingRun(const Sharding &sharding, AxisSet axes);
  /// The elements that a rank has at a time, at the cuts on `axes`, in its share under `sharding`.
  int64_t runOf(const Sharding &sharding, AxisSet axes) const;
  Sharding changed(AxisSet axes, const Sharding &to) const;
  void exchange(transformer::Exchange kind, AxisSet axes, const Sharding &next,
                bool narrow = false);

  mlir::ImplicitLocOpBuilder &builder_;
  const Mesh &mesh_;
  mlir::Value share_;
  mlir::RankedTensorType whole_;
  Sharding now_;
  llvm::StringRef cause_;
  bool hasGathered_ = false;
};

} // namespace llmc
