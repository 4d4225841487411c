// Which rows and columns of a stored tensor, and which elements of a weight, fall to one rank.
#pragma once

#include "runtime/artifact/Artifact.h"

namespace llmc {

/// One rank of a mesh. By default, the only one.
struct MeshPlace {
  Mesh mesh;
  int64_t rank = 0;

  int64_t on(AxisSet axes) const { return mesh.place(rank, axes); }
  bool has(const WeightPiece &piece) const { return on(piece.ownerAxes) == piece.owner; }
};

/// The axes along which ranks have other parts of the piece's tensor.
AxisSet dividingAxes(const WeightPiece &piece);
/// The axes along which ranks hold other runs of the weight's elements.
AxisSet fsdpAxes(const Weight &weight, const Mesh &mesh);
/// Where the rank's shardElements() begin among the weight's.
int64_t firstShardElement(const Weight &weight, const MeshPlace &place);

/// How many of `whole` rows or columns each rank sees, padding included.
int64_t sizeOfShare(const Share &share, int64_t whole, const Mesh &mesh);

/// Maps one rank's share of `whole` rows or columns to their places in the tensor.
class ShareMap {
public:
  ShareMap(const Share &share, int64_t whole, const MeshPlace &place);

  /// Neighbours in both the share and the tensor.
  struct Run {
    int64_t first, count; ///< `first` is in the tensor.
    bool isPadding;
  };
  /// The longest run from the share's entry `index` that has at most `most` entries.
  Run runAt(int64_t index, int64_t most) const;

private:
  /// An index into the share is a number of mixed radix, and each digit moves by its own stride.
  struct Digit {
    int64_t size, stride;
  };
  std::vector<Digit> digits_; ///< Those above the place in a run, the least significant first.
  int64_t whole_, first_, runLength_;
};

} // namespace llmc
