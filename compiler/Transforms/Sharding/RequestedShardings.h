// What a layout and the model's own annotations ask for, weight by weight.
#pragma once

#include "compiler/Analysis/Sharding.h"
#include "models/Layout.h"

#include "llvm/ADT/StringMap.h"

#include <set>

#include "llvm/ADT/StringSet.h"

namespace llmc {

/// For each static dimension, its mesh axes. Empty where nothing is asked.
using RequestedSharding = llvm::SmallVector<AxisSet, 3>;

class RequestedShardings {
public:
  /// An empty `layout` means the model's own annotations, or without any, `tensor`.
  static Result<RequestedShardings> create(mlir::ModuleOp module, const Mesh &mesh,
                                           std::string layout);

  const std::string &layoutName() const { return name_; }
  /// Whether a cut also splits the matrices that it reaches. Under a map, they stay whole.
  bool spreadsToMatrices() const { return name_ == kOwnLayout; }

  /// `layer` is absent outside a layer's function.
  Result<RequestedSharding> of(transformer::WeightOp weight, std::optional<int64_t> layer);
  Result<RequestedSharding> of(transformer::ShardOp op) const;
  /// Once every weight has been asked for: refuses a pattern that matched none.
  Status checkPatternsUsed() const;

private:
  static constexpr std::string_view kOwnLayout = "annotated";

  RequestedShardings(const Mesh &mesh, std::string name) : mesh_(&mesh), name_(std::move(name)) {}
  void findTensorLayout(mlir::ModuleOp module);
  Status findExpertLayout(mlir::ModuleOp module);
  Result<RequestedSharding> resolve(const DimensionAxes &names) const;
  Result<RequestedSharding> fromMap(transformer::WeightOp weight, const std::string &name);
  RequestedSharding fromStructure(transformer::WeightOp weight) const;

  const Mesh *mesh_;
  std::string name_;
  std::optional<LayoutMap> map_;
  std::set<std::string> usedPatterns_;
  llvm::StringMap<unsigned> parallelDimensions_;
  llvm::StringSet<> expertTables_; ///< Those that the expert axis cuts.
  AxisSet denseAxes_ = 0;          ///< That split the parallel matmuls which are no experts.
};

} // namespace llmc
