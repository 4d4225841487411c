#include "compiler/Transforms/Schedule/Shares.h"

using namespace mlir;

namespace llmc {
using namespace transformer;

WeightShares::WeightShares(WeightOp weight) : modelShape(weight.getType().getShape()) {
  const auto stated = weight->getAttrOfType<DenseI64ArrayAttr>(kModelShape);
  if (!stated)
    return;
  modelShape.assign(stated.asArrayRef());
  const Mesh mesh = meshOf(weight);
  const Sharding sharding = Sharding::of(weight, mesh);
  // Only the first dimension can be padded.
  SmallVector<int64_t> padded = modelShape;
  padded[0] = weight.getType().getNumElements() * mesh.size(sharding.cutAxes()) /
              ShapedType::getNumElements(ArrayRef(modelShape).drop_front());
  const RankedTensorType whole = weight.getType().clone(padded);

  const int64_t experts = padded.size() == 3 ? padded[0] : 1;
  const int64_t allRows = whole.getNumElements() / padded.back();
  Sharding ofRows(mesh), ofColumns(mesh);
  for (const int axis : axesIn(sharding.cutAxes())) {
    if (sharding[axis] < experts)
      ownerAxes |= AxisSet{1} << axis;
    else if (sharding[axis] < allRows)
      ofRows[axis] = sharding[axis] / experts;
    else
      ofColumns[axis] = sharding[axis] / allRows;
  }
  expertCuts_ = sharding.cuts(whole, ownerAxes);

  const auto share = [&](const Sharding &side, int64_t extent) {
    if (side.cutAxes() == 0)
      return exec::ShareAttr();
    return exec::ShareAttr::get(weight.getContext(), 0, extent,
                                side.attribute(weight.getContext()));
  };
  rows = share(ofRows, allRows / experts);
  columns = share(ofColumns, padded.back());
}

SmallVector<WeightShares::Expert> WeightShares::expertsAt(int64_t local) const {
  SmallVector<Expert> experts = {{local, 0}};
  for (const CutAttr cut : expertCuts_) {
    int64_t ownerStride = 1;
    for (const CutAttr other : expertCuts_)
      ownerStride *= other.getAxis() > cut.getAxis() ? other.getRanks() : 1;
    const int64_t run = cut.getRun();
    for (const Expert known : std::exchange(experts, {}))
      for (int64_t place = 0; place < cut.getRanks(); ++place)
        experts.push_back({(known.number / run * cut.getRanks() + place) * run + known.number % run,
                           known.owner + place * ownerStride});
  }
  return experts;
}

} // namespace llmc
