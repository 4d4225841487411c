#include "compiler/Cost/Parts.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"

using namespace mlir;

namespace llmc::cost {
using namespace transformer;
namespace {

/// The ops that give a model its structure.
bool isLandmark(Operation *op) {
  return isMatmul(op) || isa<SequenceOpInterface, RouteOp, TakeOp, LayerOp, func::ReturnOp>(op);
}

SmallVector<Operation *> usersOf(Operation *op) { return llvm::to_vector(op->getUsers()); }

SmallVector<Operation *> producersOf(Operation *op) {
  SmallVector<Operation *> producers;
  for (const Value operand : op->getOperands())
    if (Operation *producer = operand.getDefiningOp())
      producers.push_back(producer);
  return producers;
}

/// The first landmark on each path from `start`.
SmallVector<Operation *> nearestLandmarks(Operation *start,
                                          SmallVector<Operation *> (*neighbours)(Operation *)) {
  SetVector<Operation *> reached(llvm::from_range, neighbours(start));
  for (size_t next = 0; next < reached.size(); ++next)
    if (!isLandmark(reached[next]))
      reached.insert_range(neighbours(reached[next]));
  return llvm::filter_to_vector(reached, isLandmark);
}

class Labeller {
public:
  explicit Labeller(func::FuncOp function) : function_(function) {}

  void run() {
    Block &body = function_.front();
    const auto label = [&](auto &&ops, std::optional<Part> (Labeller::*rule)(Operation *) const) {
      for (Operation &op : ops)
        if (!parts_.contains(&op) && !isa<LayerOp, func::ReturnOp>(op))
          if (const std::optional<Part> part = (this->*rule)(&op))
            parts_[&op] = *part;
    };
    label(llvm::reverse(body), &Labeller::byKind);
    label(body, &Labeller::byLatestProducer);
    label(llvm::reverse(body), &Labeller::byFirstUser);

    Builder builder(function_.getContext());
    for (const auto [op, part] : parts_) {
      const Location labelled = FusedLoc::get(builder.getContext(), {op->getLoc()},
                                              builder.getI8IntegerAttr(static_cast<int8_t>(part)));
      op->setLoc(withScope(labelled, builder.getStringAttr(scopeOf(op))));
    }
  }

private:
  std::optional<Part> known(Operation *op) const {
    const auto entry = parts_.find(op);
    return entry == parts_.end() ? std::nullopt : std::optional(entry->second);
  }

  std::optional<Part> byKind(Operation *op) const {
    if (isa<EmbeddingOp, PositionsOp, RotaryAnglesOp>(op))
      return Part::Embedding;
    if (isa<SequenceOpInterface>(op))
      return Part::Attention;
    if (isa<RouteOp, TakeOp>(op))
      return Part::Router;
    if (isa<ExpertLinearOp, ExpertBiasOp, MixExpertsOp>(op))
      return Part::Experts;
    if (isa<LinearOp>(op))
      return ofLinear(op);
    // A norm that feeds both a router and its experts is the router's.
    if (op->hasTrait<RowReduction>() && llvm::all_of(op->getUsers(), isMatmul))
      return byFirstUser(op);
    return std::nullopt;
  }

  Part ofLinear(Operation *op) const {
    const SmallVector<Operation *> next = nearestLandmarks(op, usersOf);
    if (SymbolTable::getSymbolName(function_) == kForward &&
        llvm::all_of(next, llvm::IsaPred<func::ReturnOp>))
      return Part::Head;
    if (llvm::all_of(next, llvm::IsaPred<RouteOp, TakeOp>))
      return Part::Router;
    const auto leadsToAttention = [&](Operation *user) {
      return isa<SequenceOpInterface>(user) || known(user) == Part::Projections;
    };
    if (llvm::all_of(next, leadsToAttention) ||
        llvm::any_of(nearestLandmarks(op, producersOf), llvm::IsaPred<SequenceOpInterface>))
      return Part::Projections;
    return Part::Mlp;
  }

  std::optional<Part> byLatestProducer(Operation *op) const {
    Operation *latest = nullptr;
    for (Operation *producer : producersOf(op))
      if (known(producer) && (!latest || latest->isBeforeInBlock(producer)))
        latest = producer;
    return known(latest);
  }

  std::optional<Part> byFirstUser(Operation *op) const {
    Operation *first = nullptr;
    for (Operation *user : op->getUsers())
      if (known(user) && (!first || user->isBeforeInBlock(first)))
        first = user;
    return known(first).value_or(Part::Other);
  }

  func::FuncOp function_;
  DenseMap<Operation *, Part> parts_;
};

} // namespace

void labelParts(ModuleOp module) {
  for (const func::FuncOp function : module.getOps<func::FuncOp>())
    Labeller(function).run();
}

std::optional<Part> partOf(Operation *op) {
  const auto labelled = op->getLoc()->findInstanceOf<FusedLocWith<IntegerAttr>>();
  return labelled ? std::optional(static_cast<Part>(labelled.getMetadata().getInt()))
                  : std::nullopt;
}

} // namespace llmc::cost
