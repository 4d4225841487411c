// The mesh of a module, and how a value is divided over it.
#pragma once

#include "dialects/Transformer/Transformer.h"
#include "runtime/artifact/Mesh.h"

namespace llmc {

/// On the module: Mesh::text(). Absent for one rank.
inline constexpr llvm::StringLiteral kMesh = "transformer.mesh";
/// On the module: the name of the layout that was applied.
inline constexpr llvm::StringLiteral kLayout = "transformer.layout";
/// On the module, if the logits are padded: how many of their columns are tokens.
inline constexpr llvm::StringLiteral kVocabulary = "transformer.vocabulary";
/// On the module, if its mesh has stages: the number of each one's first layer.
inline constexpr llvm::StringLiteral kFirstLayers = "transformer.first_layers";
/// On a gradient: the axes over which the update must first sum it.
inline constexpr llvm::StringLiteral kPartialAxes = "transformer.partial_axes";
/// On a weight that the replicas divide between them: their number.
inline constexpr llvm::StringLiteral kShards = "transformer.shards";
/// On a weight that is padded or cut: the shape that the model gave it.
inline constexpr llvm::StringLiteral kModelShape = "transformer.model_shape";

Mesh meshOf(mlir::Operation *op);
/// The prime axes in `axes`, ascending.
llvm::SmallVector<int> axesIn(AxisSet axes);
/// All but those of the replicas and the stages.
AxisSet tensorAxesOf(const Mesh &mesh);
/// The stage of the layer with that number, in the module that `op` is in.
int64_t stageOf(mlir::Operation *op, int64_t layer);
int64_t shardsOf(transformer::WeightOp weight);

/// `#transformer.sharding`, as a value to compute with.
class Sharding {
public:
  static constexpr int64_t kWhole = transformer::ShardingAttr::kWhole,
                           kSum = transformer::ShardingAttr::kSum,
                           kMax = transformer::ShardingAttr::kMax;

  /// Whole on every axis. `mesh` is borrowed.
  explicit Sharding(const Mesh &mesh) : mesh_(&mesh), states_(mesh.primeAxes().size()) {}
  /// What the value is annotated with, or whole.
  static Sharding of(mlir::Value value, const Mesh &mesh);
  void annotate(mlir::Value value) const;
  /// Takes the annotations off an op's results, or off a function's arguments.
  static void erase(mlir::Operation *op);

  int64_t operator[](int axis) const { return states_[axis]; }
  int64_t &operator[](int axis) { return states_[axis]; }
  bool operator==(const Sharding &other) const { return states_ == other.states_; }
  transformer::ShardingAttr attribute(mlir::MLIRContext *context) const;

  int64_t ranksOn(int axis) const { return mesh_->primeAxes()[axis].size; }
  AxisSet cutAxes() const;
  AxisSet axesWith(int64_t state) const;
  /// Whether a cut at `outer` on `axis` lies wholly before or behind each cut that there is.
  bool admits(int axis, int64_t outer) const;

  /// One rank's share of a tensor of type `whole`.
  mlir::RankedTensorType localType(mlir::RankedTensorType whole) const;
  /// The cuts on `axes`, the shortest run first, as they apply to the share that all other cuts
  /// leave of `whole`.
  llvm::SmallVector<transformer::CutAttr> cuts(mlir::RankedTensorType whole, AxisSet axes) const;

private:
  /// The static dimension that the cut on `axis` lies in.
  size_t dimensionOf(int axis, llvm::ArrayRef<int64_t> shape) const;

  const Mesh *mesh_;
  llvm::SmallVector<int64_t, 4> states_;
};

} // namespace llmc
