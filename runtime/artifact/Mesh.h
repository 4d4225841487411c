// The ranks that run one model, as a grid with named axes.
#pragma once

#include "kernels/abi/Collective.h"
#include "runtime/base/Status.h"

#include <vector>

namespace llmc {

/// Each place along this axis is a replica, with sequences of its own.
inline constexpr std::string_view kBatchAxis = "batch";
/// Each place along this axis has a run of the layers.
inline constexpr std::string_view kStageAxis = "stage";
/// The two that the built-in layouts split tensors on.
inline constexpr std::string_view kModelAxis = "model", kExpertAxis = "expert";
inline constexpr int64_t kMaxRanks = 1 << 16;
inline constexpr int kMaxPrimeAxes = 16;

struct MeshAxis {
  std::string name;
  int64_t size = 1;
  bool operator==(const MeshAxis &) const = default;
};

/// Tensors are cut along prime axes: `model=12` is three of them, of sizes 2, 2 and 3. So a tensor
/// can be split on part of an axis and repeated on the rest, as KV heads often are.
class Mesh {
public:
  /// One rank.
  Mesh() = default;
  /// Reads "batch=2,model=4". The batch axis is moved to the front and the stage axis behind it, so
  /// that the ranks which exchange the most are neighbours.
  static Result<Mesh> parse(std::string_view text);
  /// What parse() reads. Empty for a mesh without axes.
  std::string text() const;

  const std::vector<MeshAxis> &axes() const { return axes_; }
  /// In the order of axes(). A rank's number is its coordinates on these, the last counting
  /// fastest.
  const std::vector<MeshAxis> &primeAxes() const { return primeAxes_; }

  /// Empty for an axis that the mesh lacks, or that has size 1.
  AxisSet axesNamed(std::string_view name) const;
  AxisSet allAxes() const { return (AxisSet{1} << primeAxes_.size()) - 1; }
  /// Such as "model", "batch, model", or "2 of model" for part of an axis.
  std::string describe(AxisSet axes) const;

  int64_t size(AxisSet axes) const;
  int64_t ranks() const { return size(allAxes()); }
  int64_t replicas() const { return size(axesNamed(kBatchAxis)); }
  int64_t stages() const { return size(axesNamed(kStageAxis)); }
  /// In one replica.
  int64_t ranksPerStage() const { return ranks() / replicas() / stages(); }
  /// How many of a train step's `rows` one replica takes in a pass, if it may take `most`. Stages
  /// wait at both ends of a step, for less the more passes it has.
  int64_t rowsPerPass(int64_t rows, int64_t most) const;
  /// The place of `rank` in its group on `axes`. For one axis, that is its coordinate.
  int64_t place(int64_t rank, AxisSet axes) const;

  bool operator==(const Mesh &) const = default;

private:
  std::vector<MeshAxis> axes_, primeAxes_;
};

} // namespace llmc
