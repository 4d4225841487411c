#include "compiler/Analysis/Sharding.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// A list with an entry for each result of an op, or for each argument of a function.
constexpr StringLiteral kShardings = "transformer.shardings";

std::pair<Operation *, unsigned> placeOf(Value value) {
  if (const auto argument = dyn_cast<BlockArgument>(value))
    return {argument.getOwner()->getParentOp(), argument.getArgNumber()};
  return {value.getDefiningOp(), cast<OpResult>(value).getResultNumber()};
}

} // namespace

Mesh meshOf(Operation *op) {
  while (!isa<ModuleOp>(op))
    op = op->getParentOp();
  const auto text = op->getAttrOfType<StringAttr>(kMesh);
  Result<Mesh> mesh = Mesh::parse(text ? text.getValue() : "");
  return mesh.ok() ? *std::move(mesh) : Mesh();
}

SmallVector<int> axesIn(AxisSet axes) {
  return llvm::filter_to_vector(llvm::seq(kMaxPrimeAxes),
                                [&](int axis) { return (axes >> axis & 1) != 0; });
}

AxisSet tensorAxesOf(const Mesh &mesh) {
  return mesh.allAxes() & ~(mesh.axesNamed(kBatchAxis) | mesh.axesNamed(kStageAxis));
}

int64_t stageOf(Operation *op, int64_t layer) {
  const auto firsts =
      op->getParentOfType<ModuleOp>()->getAttrOfType<DenseI64ArrayAttr>(kFirstLayers);
  if (!firsts)
    return 0;
  const ArrayRef<int64_t> later = firsts.asArrayRef().drop_front();
  return llvm::upper_bound(later, layer) - later.begin();
}

int64_t shardsOf(WeightOp weight) {
  const auto shards = weight->getAttrOfType<IntegerAttr>(kShards);
  return shards ? shards.getInt() : 1;
}

Sharding Sharding::of(Value value, const Mesh &mesh) {
  Sharding sharding(mesh);
  const auto [owner, number] = placeOf(value);
  if (const auto all = owner->getAttrOfType<ArrayAttr>(kShardings); all && number < all.size())
    if (const auto own = dyn_cast<ShardingAttr>(all[number]);
        own && own.getStates().size() == sharding.states_.size())
      sharding.states_.assign(own.getStates());
  return sharding;
}

void Sharding::annotate(Value value) const {
  const auto [owner, number] = placeOf(value);
  const Attribute whole = Sharding(*mesh_).attribute(value.getContext());
  SmallVector<Attribute> all;
  if (const auto known = owner->getAttrOfType<ArrayAttr>(kShardings))
    all.assign(known.getValue());
  all.resize(std::max<size_t>(all.size(), number + 1), whole);
  all[number] = attribute(value.getContext());
  if (llvm::all_of(all, [&](Attribute each) { return each == whole; }))
    return erase(owner);
  owner->setAttr(kShardings, ArrayAttr::get(value.getContext(), all));
}

void Sharding::erase(Operation *op) { op->removeAttr(kShardings); }

ShardingAttr Sharding::attribute(MLIRContext *context) const {
  return ShardingAttr::get(context, states_);
}

AxisSet Sharding::cutAxes() const {
  return mesh_->allAxes() & ~(axesWith(kWhole) | axesWith(kSum) | axesWith(kMax));
}

AxisSet Sharding::axesWith(int64_t state) const {
  AxisSet axes = 0;
  for (const auto [axis, own] : llvm::enumerate(states_))
    axes |= own == state ? AxisSet{1} << axis : 0;
  return axes;
}

bool Sharding::admits(int axis, int64_t outer) const {
  return llvm::all_of(axesIn(cutAxes()), [&](int other) {
    return outer % (states_[other] * ranksOn(other)) == 0 ||
           states_[other] % (outer * ranksOn(axis)) == 0;
  });
}

size_t Sharding::dimensionOf(int axis, ArrayRef<int64_t> shape) const {
  size_t dimension = 0;
  for (int64_t end = shape[0]; end <= states_[axis];)
    end *= shape[++dimension];
  return dimension;
}

RankedTensorType Sharding::localType(RankedTensorType whole) const {
  const ArrayRef<int64_t> shape = tokenShape(whole);
  SmallVector<int64_t> sizes(whole.getShape());
  for (const int axis : axesIn(cutAxes()))
    sizes[sizes.size() - shape.size() + dimensionOf(axis, shape)] /= ranksOn(axis);
  return whole.clone(sizes);
}

SmallVector<CutAttr> Sharding::cuts(RankedTensorType whole, AxisSet axes) const {
  const ArrayRef<int64_t> shape = tokenShape(whole);
  SmallVector<int> ordered = axesIn(axes);
  llvm::sort(ordered, [&](int left, int right) { return states_[left] > states_[right]; });
  return llvm::map_to_vector(ordered, [&](int axis) {
    const size_t dimension = dimensionOf(axis, shape);
    int64_t run = ShapedType::getNumElements(shape.take_front(dimension + 1)) /
                  (states_[axis] * ranksOn(axis));
    for (const int other : axesIn(cutAxes() & ~axes))
      if (states_[other] > states_[axis] && dimensionOf(other, shape) == dimension)
        run /= ranksOn(other);
    return CutAttr::get(whole.getContext(), dimension, axis, ranksOn(axis), run);
  });
}

} // namespace llmc
