#include "compiler/Transforms/Sharding/Resharding.h"

#include <bit>

using namespace mlir;

namespace llmc {
using namespace transformer;

Value readCoordinates(ImplicitLocOpBuilder &builder) {
  return StepArrayOp::create(builder, RankedTensorType::get(kMaxPrimeAxes, builder.getI32Type()),
                             StepArray::Coordinates);
}

Resharding::Resharding(ImplicitLocOpBuilder &builder, const Mesh &mesh, Value share,
                       RankedTensorType whole, Sharding from, StringRef cause)
    : builder_(builder), mesh_(mesh), share_(share), whole_(whole), now_(std::move(from)),
      cause_(cause) {}

AxisSet Resharding::leadingRun(const Sharding &sharding, AxisSet axes) {
  int last = std::countr_zero(axes);
  AxisSet run = AxisSet{1} << last;
  for (const int axis : axesIn(axes))
    if (sharding[axis] == sharding[last] * sharding.ranksOn(last)) {
      run |= AxisSet{1} << axis;
      last = axis;
    }
  return run;
}

int64_t Resharding::runOf(const Sharding &sharding, AxisSet axes) const {
  const int last = axesIn(axes).back();
  int64_t run = tokenWidth(whole_) / (sharding[last] * sharding.ranksOn(last));
  for (const int other : axesIn(sharding.cutAxes()))
    if (sharding[other] > sharding[last])
      run /= sharding.ranksOn(other);
  return run;
}

Sharding Resharding::changed(AxisSet axes, const Sharding &to) const {
  Sharding next = now_;
  for (const int axis : axesIn(axes))
    next[axis] = to[axis];
  return next;
}

void Resharding::exchange(Exchange kind, AxisSet axes, const Sharding &next, bool narrow) {
  // An all-to-all deals out what the old cut has left, and gathers into what the new one will.
  const auto runBeside = [&](const Sharding &own, const Sharding &other) -> int64_t {
    if ((own.cutAxes() & axes) == 0)
      return 0;
    const int axis = std::countr_zero(axes);
    return runOf(own, axes) / (other[axis] > own[axis] ? mesh_.size(axes) : 1);
  };
  share_ =
      CollectiveOp::create(builder_, next.localType(whole_), kind, share_, axes, mesh_.size(axes),
                           runBeside(next, now_), runBeside(now_, next), narrow, cause_);
  now_ = next;
}

Value Resharding::moveTo(const Sharding &to, bool narrowSums) {
  const Sharding whole(mesh_);
  const auto cuttable = [&](AxisSet axes) {
    for (const int axis : axesIn(axes))
      if (to[axis] <= 0 || !now_.admits(axis, to[axis]))
        axes &= ~(AxisSet{1} << axis);
    return axes;
  };
  // What makes the share smaller comes first, and gathers last.
  while (const AxisSet axes = cuttable(now_.axesWith(Sharding::kSum))) {
    const AxisSet run = leadingRun(to, axes);
    exchange(Exchange::ReduceScatter, run, changed(run, to), narrowSums);
  }
  if (const AxisSet axes = now_.axesWith(Sharding::kSum) & ~to.axesWith(Sharding::kSum))
    exchange(Exchange::AllReduce, axes, changed(axes, whole), narrowSums);
  if (const AxisSet axes = now_.axesWith(Sharding::kMax))
    exchange(Exchange::AllReduceMax, axes, changed(axes, whole));

  const auto misplaced = [&] {
    AxisSet axes = 0;
    for (const int axis : axesIn(now_.cutAxes()))
      axes |= now_[axis] != to[axis] ? AxisSet{1} << axis : 0;
    return axes;
  };
  for (const int axis : axesIn(misplaced()))
    if (const AxisSet one = AxisSet{1} << axis; cuttable(one) != 0)
      exchange(Exchange::AllToAll, one, changed(one, to));
  while (const AxisSet axes = misplaced()) {
    const AxisSet run = leadingRun(now_, axes);
    exchange(Exchange::AllGather, run, changed(run, whole));
    hasGathered_ = true;
  }

  const AxisSet missing = to.cutAxes() & ~now_.cutAxes();
  if (missing == 0)
    return share_;
  const auto cuts = llvm::to_vector_of<Attribute>(to.cuts(whole_, missing));
  return KeepShareOp::create(builder_, to.localType(whole_), share_, readCoordinates(builder_),
                             builder_.getArrayAttr(cuts));
}

} // namespace llmc
