// The arrays of a model on its device, and the recipes that fill them from a checkpoint.
#pragma once

#include "kernels/abi/Collective.h"
#include "kernels/abi/Encoding.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

namespace llmc {

/// Where the weights are, and how checkpoints of this kind may spell their names.
struct CheckpointReference {
  std::string relativePath; ///< From the artifact's folder. Tried first, so both can be moved.
  std::string absolutePath; ///< Both are empty for a model made from a config alone.
  /// A stored name may have or lack this start, such as "transformer.".
  std::string optionalPrefix;
  /// Stored tensors whose names end in these whole dotted parts are no weights.
  std::vector<std::string> ignoredSuffixes;
  /// Pairs of names for one tensor. The recipe asks for the first; either may be stored.
  std::vector<std::pair<std::string, std::string>> ties;
  /// The text of the config.json that the model was imported from, if it is known.
  std::string config;
  /// The module's maths are not those that `config` asks for, as after an edit of model.mlir.
  bool departsFromConfig = false;
  /// In an artifact that trains all weights: the gains to which their norms add 1.
  std::vector<std::string> zeroCentredGains;
  bool operator==(const CheckpointReference &) const = default;
};

/// One mesh axis's cut of a range. The range is `outer` equal blocks, each block is divided among
/// the axis's ranks, and a rank keeps its part of every block. For 12 rows, an axis of size 2 and
/// an `outer` of 3, rank 0 keeps rows 0, 1, 4, 5, 8 and 9.
struct Cut {
  int32_t axis = 0; ///< Into Mesh::primeAxes().
  int64_t outer = 1;
  bool operator==(const Cut &) const = default;
};

/// The rows or columns of a stored tensor that one rank sees: what `cuts` leave of the `extent`
/// from `first` on. Any of those past the tensor's end are padding, and zero. With no cuts, all.
struct Share {
  int64_t first = 0, extent = 0;
  /// Coarsest first, and each divides the parts that those before it leave. Two axes of size 2 with
  /// `outer` 1 and 2 halve the range and then each half, so a rank keeps one quarter.
  std::vector<Cut> cuts;
  bool operator==(const Share &) const = default;
};

/// How a piece reads its tensor. The loader gives each column of a stored matrix a unit, which is
/// near the size of its values, so that columns of small values keep their precision in 8 bits.
enum class Reading : uint8_t {
  Values,
  InUnits, ///< Each value over its column's unit.
  Units,   ///< The columns' units, in every row.
  Sorted,  ///< The columns in the order of their groups, where the checkpoint scatters those.
  Order,   ///< The column that comes to each place when they are sorted, in every row.
};

/// Copies rows of a stored tensor into a device weight. For g < groups and r < rowsPerGroup:
///   weight[firstRow + g * groupStride + r * rowStride] =
///       tensor[firstSourceRow + g * sourceGroupStride + r]
/// That slices, concatenates, interleaves and stacks, and can be run backwards to save.
struct WeightPiece {
  std::string tensor;
  /// As the checkpoint has it. Its last axis is the columns, so a vector is one row.
  std::vector<int64_t> storedShape;
  bool transposed = false;       ///< The stored matrix is [columns, rows]; a vector is a column.
  int64_t firstSourceColumn = 0; ///< The weight's columns start here in the tensor's.
  int64_t firstSourceRow = 0, sourceGroupStride = 0;
  int64_t firstRow = 0, groupStride = 0, rowStride = 1;
  int64_t groups = 1, rowsPerGroup = 0;
  /// On a mesh, `tensor` in the formula is the rank's share of it, taken after any transposition.
  Share rowShare, columnShare;
  /// Only ranks whose Mesh::place() on `ownerAxes` is `owner` have this piece, as for an expert.
  AxisSet ownerAxes = 0;
  int64_t owner = 0;
  Reading reading = Reading::Values;

  /// The tensor as the matrix that the formula above reads, after any transposition.
  int64_t sourceRows() const;
  int64_t sourceColumns() const;
  bool operator==(const WeightPiece &) const = default;
};

/// A weight that is not frozen has a gradient, a master copy and two moments.
enum class WeightRole : uint8_t {
  Frozen,
  Trained, ///< A whole stored tensor, perhaps transposed or stacked, but never merged or permuted.
  Adapter, ///< A LoRA factor under PEFT's name. It never comes from the checkpoint.
};

/// A [rows, columns] array on the device, every row of which comes from exactly one piece.
/// A quantized one is frozen.
struct Weight {
  DataType type = DataType::F32;
  int64_t rows = 0, columns = 0;
  std::vector<WeightPiece> pieces;
  WeightRole role = WeightRole::Frozen;
  /// The replicas that divide the array between them. With more than 1, each holds one run of its
  /// elements, in order, and as much of the arrays beside it. A step gathers it where it is used.
  int64_t shards = 1;
  Grouping grouping;
  /// If it has groups, the loader rounds the stored tensors to it. Otherwise a weight in groups
  /// takes their own codes. The weight may be held in smaller groups or as floats, if a mesh cuts
  /// these.
  Encoding rounding;
  std::vector<int64_t> stages; ///< Those that hold it, ascending. Empty on a mesh without any.

  bool isOn(int64_t stage) const { return stages.empty() || std::ranges::count(stages, stage) > 0; }
  Encoding encoding() const { return {type, grouping}; }
  int64_t shardElements() const { return rows * columns / shards; }
  int64_t bytes() const { return matrixBytes(encoding(), rows, columns, shards); }
  /// Of its gradient, and of each other f32 array that goes with it.
  int64_t stateBytes() const { return shardElements() * byteSize(DataType::F32); }
  bool operator==(const Weight &) const = default;
};

/// The tensors that are stored [inputs, outputs], to judge by every piece's being transposed.
std::set<std::string> inputMajorTensors(const std::vector<Weight> &weights);

} // namespace llmc
