// The passes that only set attributes and locations.
#include "compiler/Analysis/Model.h"
#include "compiler/Passes.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_RESOLVESCOPES
#define GEN_PASS_DEF_SETDATATYPE
#define GEN_PASS_DEF_ANNOTATERULES
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

struct ResolveScopes : impl::ResolveScopesBase<ResolveScopes> {
  void runOnOperation() override {
    getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      StringRef scope = scopeOf(op);
      for (const Value operand : op->getOperands())
        if (scope.empty() && operand.getDefiningOp())
          scope = scopeOf(operand.getDefiningOp());
      if (!scope.empty() && !isa<LayerOp>(op))
        op->setLoc(withScope(op->getLoc(), StringAttr::get(&getContext(), scope)));
      op->removeDiscardableAttr(kScopeAttribute);
    });
  }
};

struct SetDataType : impl::SetDataTypeBase<SetDataType> {
  using Base::Base;

  void runOnOperation() override {
    ModelOp model = findModel(getOperation());
    if (!model)
      return signalPassFailure();
    if (!dataType.empty()) {
      const std::optional<DataType> named = floatTypeNamed(dataType.getValue());
      if (!named) {
        emitError(model.getLoc()) << "unknown data type '" << dataType << "'";
        return signalPassFailure();
      }
      model.setDtype(elementTypeOf(*named, &getContext()));
    }
    getOperation().walk([&](EmbeddingOp embedding) {
      if (!embedding.getScale())
        return;
      const double rounded =
          FloatAttr::get(model.getDtype(), embedding.getScale()->convertToFloat())
              .getValueAsDouble();
      if (!std::isfinite(rounded)) {
        embedding.emitOpError() << "has a scale that is not finite in " << model.getDtype()
                                << "; use --dtype f32";
        return signalPassFailure();
      }
      embedding.setScale(APFloat(static_cast<float>(rounded)));
    });
  }
};

struct AnnotateRules : impl::AnnotateRulesBase<AnnotateRules> {
  void runOnOperation() override {
    Builder builder(&getContext());
    getOperation().walk([&](CostOpInterface op) {
      const TokenCost cost = op.getTokenCost();
      op->setAttr("flops",
                  builder.getDenseI64ArrayAttr(
                      {cost.matrixFlops, cost.flopsPerVisibleToken, cost.elementwiseFlops}));
    });
    getOperation().walk([&](ShardingOpInterface op) {
      const FactorRule rule = op.getFactorRule();
      op->setAttr("rule", builder.getStringAttr(rule.einsum));
      if (!rule.whole.empty())
        op->setAttr("whole", builder.getStringAttr(rule.whole));
    });
  }
};

} // namespace
} // namespace llmc
