#include "compiler/Analysis/Model.h"
#include "compiler/Cost/Counts/Work.h"
#include "compiler/Cost/Parts.h"
#include "compiler/Cost/Walks.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace llmc::cost {
using namespace transformer;
namespace {

/// The forward pass is what the step's log-probabilities depend on.
DenseSet<Operation *> findForwardPass(Block &body) {
  DenseSet<Operation *> needed = {body.getTerminator()};
  for (Operation &op : llvm::reverse(body))
    if (llvm::any_of(op.getUsers(), [&](Operation *user) { return needed.contains(user); }))
      needed.insert(&op);
  return needed;
}

class ModelWalk {
public:
  ModelWalk(const Scenario &scenario, Ledger &ledger) : scenario_(scenario), ledger_(ledger) {}

  LogicalResult run(func::FuncOp step) {
    const SymbolTable functions(step->getParentOp());
    const DenseSet<Operation *> forwardPass = findForwardPass(step.front());
    for (Operation &op : step.getOps()) {
      isForward_ = scenario_.phase != Phase::Train || forwardPass.contains(&op);
      layer_ = dyn_cast<LayerOp>(op);
      if (!layer_ && failed(count(&op)))
        return failure();
      if (layer_)
        for (Operation &inner : functions.lookup<func::FuncOp>(layer_.getCallee()).getOps())
          if (failed(count(&inner)))
            return failure();
    }
    return success();
  }

private:
  Cost &entryFor(Operation *op) {
    return ledger_.at(layer_ ? fmt::format("layers.{}", layer_.getNumber()) : scopeOf(op).str(),
                      partOf(op).value_or(Part::Other));
  }

  void countWeight(WeightOp weight) {
    std::string name = weight.getName().str();
    if (layer_)
      name = substitute(name, kLayerPlaceholder, layer_.getNumber());
    if (!weights_.insert(fmt::format("{} {}", weight.getFirstRow().value_or(0), name)).second)
      return;
    const int64_t elements = weight.getBuffer() ? 0 : weight.getType().getNumElements();
    // A weight seldom has a scope of its own, so it goes with its first user.
    Operation *first = weight;
    for (Operation *user : weight->getUsers())
      if (first == weight || user->isBeforeInBlock(first))
        first = user;
    Cost &entry = entryFor(first);
    entry.parameters += weight.getRole() != Role::Adapter ? elements : 0;
    entry.trainedParameters += weight.getRole() != Role::Frozen ? elements : 0;
  }

  LogicalResult count(Operation *op) {
    if (auto weight = dyn_cast<WeightOp>(op); weight && !weight.describesColumns())
      countWeight(weight);
    const FailureOr<TokenCost> cost = costOf(op);
    if (failed(cost))
      return failure();
    if (op->hasAttr(kRecomputed) || cost->matrixFlops + cost->flopsPerVisibleToken == 0)
      return success();

    const bool perSequence = rowsOf(op->getOperand(0).getType()) != Rows::Tokens &&
                             hasTokenAxes(op->getOperand(0).getType());
    const Count rows = perSequence ? scenario_.batch : scenario_.tokens();
    const Count flops =
        rows * cost->matrixFlops +
        scenario_.attentionFlops(cost->flopsPerVisibleToken, cost->window, scenario_.pairs);
    Count forward = isForward_ ? flops : 0;
    // This one op is the end of the forward pass and the start of the backward one.
    if (auto loss = dyn_cast<HeadLossOp>(op))
      forward = 2 * rows * loss.getWeight().getType().getNumElements();
    Cost &entry = entryFor(op);
    entry.forward += forward;
    entry.backward += flops - forward;
    return success();
  }

  const Scenario &scenario_;
  Ledger &ledger_;
  llvm::StringSet<> weights_;
  LayerOp layer_; ///< This and the next say where the walk is.
  bool isForward_ = true;
};

} // namespace

Ledger::Ledger(std::vector<Layer> &layers) : layers_(layers) {
  for (const auto [place, layer] : llvm::enumerate(layers))
    places_[layer.name] = place;
}

Cost &Ledger::at(StringRef scope, Part part) {
  Layer layer{part == Part::Embedding || part == Part::Head ? std::string(nameOf(part))
              : scope.empty()                               ? "body"
                                                            : scope.str()};
  if (int64_t number = 0;
      scope.consume_front("layers.") && !scope.split('.').first.getAsInteger(10, number))
    layer = {fmt::format("layers.{}", number), number};
  const auto [entry, isNew] = places_.try_emplace(layer.name, layers_.size());
  if (isNew)
    layers_.push_back(std::move(layer));
  return layers_[entry->second].parts[part];
}

LogicalResult countModelWork(func::FuncOp step, const Scenario &scenario, Ledger &ledger) {
  return ModelWalk(scenario, ledger).run(step);
}

} // namespace llmc::cost
