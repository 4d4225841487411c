#include "compiler/Transforms/Derive/LoadBalance.h"

#include "compiler/Analysis/Model.h"
#include "dialects/Transformer/Formula.h"
#include "dialects/Transformer/Gradients.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

SmallVector<RouteOp> balancedRouters(func::FuncOp function) {
  return llvm::filter_to_vector(function.getOps<RouteOp>(),
                                [](RouteOp route) { return route.getBalance().has_value(); });
}

Value addRouter(Value sums, RouteOp route) {
  ImplicitLocOpBuilder builder(route.getLoc(), route->getNextNode());
  const Value choices = SpreadAssignmentsOp::create(builder, route.getLogits().getType(),
                                                    Term(builder, route.getWeights()).constant(1),
                                                    route.getExperts());
  const Value probabilities = SoftmaxOp::create(builder, route.getLogits());
  return Term(builder, sums) + ConcatOp::create(builder, ValueRange{choices, probabilities});
}

void returnToo(func::FuncOp function, Value value) {
  Operation *end = function.front().getTerminator();
  end->insertOperands(end->getNumOperands(), value);
  updateSignature(function);
}

/// Gives the layer `sums` as a last argument, and returns its new last result.
Value passThrough(LayerOp layer, func::FuncOp function, Value sums) {
  SmallVector<Value> inputs = layer.getInputs();
  inputs.push_back(sums);
  OpBuilder builder(layer);
  auto longer = LayerOp::create(builder, layer.getLoc(), function.getResultTypes(),
                                layer.getNumber(), layer.getCallee(), inputs);
  layer.replaceAllUsesWith(longer.getResults().drop_back());
  layer.erase();
  return longer.getResults().back();
}

FailureOr<LoadBalance> findBalance(SymbolTable &symbols, func::FuncOp train) {
  SmallVector<RouteOp> routers = balancedRouters(train);
  for (LayerOp layer : train.getOps<LayerOp>())
    routers.append(balancedRouters(symbols.lookup<func::FuncOp>(layer.getCallee())));
  LoadBalance found;
  for (RouteOp route : routers) {
    const LoadBalance own{route.getBalanceAttr().getValue().convertToFloat(),
                          lastSize(route.getLogits()), found.routers + 1};
    if (found.routers > 0 && (own.weight != found.weight || own.experts != found.experts))
      return route.emitOpError() << "has the balance " << own.weight << " over " << own.experts
                                 << " experts, but another router has " << found.weight << " over "
                                 << found.experts;
    found = own;
  }
  return found;
}

} // namespace

FailureOr<LoadBalance> sumRouters(SymbolTable &symbols, func::FuncOp train) {
  const FailureOr<LoadBalance> balance = findBalance(symbols, train);
  if (failed(balance) || balance->routers == 0)
    return balance;
  const Type type = withTokenShape(train.getResultTypes()[0], 2 * balance->experts);
  Value sums;
  DenseSet<Operation *> summing;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(train.getOps()))) {
    const auto soFar = [&] {
      ImplicitLocOpBuilder builder(op->getLoc(), op);
      return sums ? sums : zerosOf(builder, type);
    };
    if (auto route = dyn_cast<RouteOp>(op); route && route.getBalance())
      sums = addRouter(soFar(), route);
    auto layer = dyn_cast<LayerOp>(op);
    auto function = layer ? symbols.lookup<func::FuncOp>(layer.getCallee()) : func::FuncOp();
    if (!function || balancedRouters(function).empty())
      continue;
    if (summing.insert(function).second) {
      Value inner = function.front().addArgument(type, function.getLoc());
      for (const RouteOp route : balancedRouters(function))
        inner = addRouter(inner, route);
      returnToo(function, inner);
    }
    sums = passThrough(layer, function, soFar());
  }
  returnToo(train, sums);
  return balance;
}

Value addBalanceLoss(ImplicitLocOpBuilder &builder, OpOperand &returned,
                     const LoadBalance &balance) {
  const Type perToken = returned.get().getType();
  const Type vector = RankedTensorType::get(2 * balance.experts, builder.getF32Type());
  const auto spread = [&](Value value) {
    return Term(builder, BroadcastOp::create(builder, perToken, value));
  };
  const Term shares =
      spread(StepArrayOp::create(builder, withTokenShape(perToken, {}), StepArray::TokenShares))
          .times(1.0 / static_cast<double>(balance.routers));
  const Term own(builder, SumTokensOp::create(builder, vector, shares * returned.get()));
  returned.set(own);

  // The choices have no gradient, and that of a probability is its expert's load.
  const Term all = spread(own + StepArrayOp::create(builder, vector, StepArray::OtherRouterSums));
  const Value loads = SliceOp::create(builder, all, 0, balance.experts);
  const Value slopes =
      ConcatOp::create(builder, ValueRange{zerosOf(builder, loads.getType()), loads});
  return (shares * slopes).times(balance.weight * static_cast<double>(balance.experts));
}

} // namespace llmc
