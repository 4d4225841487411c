#include "runtime/artifact/Share.h"

namespace llmc {

AxisSet dividingAxes(const WeightPiece &piece) {
  AxisSet axes = piece.ownerAxes;
  for (const Share *share : {&piece.rowShare, &piece.columnShare})
    for (const Cut &cut : share->cuts)
      axes |= AxisSet{1} << cut.axis;
  return axes;
}

AxisSet fsdpAxes(const Weight &weight, const Mesh &mesh) {
  return weight.shards > 1 ? mesh.axesNamed(kBatchAxis) : 0;
}

int64_t firstShardElement(const Weight &weight, const MeshPlace &place) {
  return place.on(fsdpAxes(weight, place.mesh)) * weight.shardElements();
}

int64_t sizeOfShare(const Share &share, int64_t whole, const Mesh &mesh) {
  int64_t size = share.cuts.empty() ? whole : share.extent;
  for (const Cut &cut : share.cuts)
    size /= mesh.primeAxes()[cut.axis].size;
  return size;
}

ShareMap::ShareMap(const Share &share, int64_t whole, const MeshPlace &place)
    : whole_(whole), first_(share.first), runLength_(share.cuts.empty() ? whole : share.extent) {
  int64_t parts = 1;
  for (const Cut &cut : share.cuts) {
    digits_.insert(digits_.begin(), {cut.outer / parts, share.extent / cut.outer});
    parts = cut.outer * place.mesh.primeAxes()[cut.axis].size;
    runLength_ = share.extent / parts;
    first_ += place.on(AxisSet{1} << cut.axis) * runLength_;
  }
}

ShareMap::Run ShareMap::runAt(int64_t index, int64_t most) const {
  int64_t first = first_ + index % runLength_, rest = index / runLength_;
  for (const Digit &digit : digits_) {
    first += rest % digit.size * digit.stride;
    rest /= digit.size;
  }
  // Places only ascend, so all that follows padding is padding.
  if (first >= whole_)
    return {first, most, true};
  return {first, std::min({most, runLength_ - index % runLength_, whole_ - first}), false};
}

} // namespace llmc
