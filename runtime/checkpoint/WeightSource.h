// Where the values of weights come from: a checkpoint, or a seeded generator.
#pragma once

#include "runtime/checkpoint/Checkpoint.h"
#include "runtime/checkpoint/TensorMatch.h"
#include "runtime/checkpoint/Tile.h"

#include <functional>
#include <span>

namespace llmc {

/// One thread's working memory: room for three tiles of any type.
struct TileScratch {
  float first[kMaxTileElements];
  float second[kMaxTileElements];
  float wrapped[kMaxTileElements]; ///< For a source that has another one fill a tile for it.
};

/// What a source makes a piece's values from.
struct Origin {
  const StoredTensor *tensor = nullptr; ///< Null if they are made up.
  bool isChanged = false;               ///< By an adapter.
};

class WeightSource {
public:
  virtual ~WeightSource() = default;
  /// Thread-safe.
  virtual Status fill(const Tile &tile, TileScratch &scratch) const = 0;
  virtual Origin originOf(const WeightPiece &) const { return {}; }
};

/// Fills `tile` from `tensor`, which has the stored shape of the tile's piece and a float type.
Status fillFromTensor(const StoredTensor &tensor, const Tile &tile, TileScratch &scratch);

/// Finds every tensor that `weights` need and checks its shape and type, so that a load does not
/// fail half-way. Stored tensors that nothing needs get one warning. `checkpoint` is borrowed.
/// `seed` is for the matrices that it may lack.
Result<std::unique_ptr<WeightSource>>
makeCheckpointSource(const Checkpoint &checkpoint, const CheckpointReference &naming,
                     const std::vector<Weight> &weights,
                     const std::function<void(const std::string &)> &warn,
                     Missing missing = Missing::Refused, uint64_t seed = 0);

/// Adds to `base`, which is borrowed, the other ways in which the pieces of `weights` read.
Result<std::unique_ptr<WeightSource>> makeUnitSource(const WeightSource &base,
                                                     std::span<const Weight> weights);

/// A value depends on its tensor's name and its place in that tensor alone, so fusion, mesh and
/// device do not change the model. Matrices are uniform with a variance of `rowEnergy` / columns.
/// Vectors whose names end in "bias" lie within 0.02 of 0, and others within 0.1 of 1. No value is
/// zero in any type.
std::unique_ptr<WeightSource> makeRandomSource(uint64_t seed = 0, float rowEnergy = 1);

} // namespace llmc
