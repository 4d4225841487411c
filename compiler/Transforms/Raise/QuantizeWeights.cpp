#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Analysis/Uses.h"
#include "compiler/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_QUANTIZEWEIGHTS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// A router is tiny, and a small error in it can swap a token's experts.
bool feedsRouter(Operation *matmul) {
  const auto keepsColumns = [](Operation *user) {
    return user->hasTrait<Columnwise>() || isElementwise(user) || isa<ShardOp, SoftmaxOp>(user);
  };
  return llvm::any_of(usesThrough(matmul->getResult(0), keepsColumns),
                      [](OpOperand *use) { return isa<RouteOp>(use->getOwner()); });
}

bool allowsEightBits(OpOperand &use) {
  Operation *user = use.getOwner();
  if (auto embedding = dyn_cast<EmbeddingOp>(user))
    return !embedding.getIds().getDefiningOp<PositionsOp>();
  return isMatmul(user) && use.getOperandNumber() == 1 && !isTransposed(user) && !feedsRouter(user);
}

/// A head, or a table of tokens.
bool hasRowForEachToken(WeightOp weight) {
  auto function = weight->getParentOfType<func::FuncOp>();
  return llvm::any_of(weight->getUsers(), llvm::IsaPred<EmbeddingOp>) ||
         (function.getName() == kForward && weight.getType().getRank() == 2 &&
          weight.getType().getDimSize(0) == tokenWidth(function.getResultTypes()[0]));
}

Value timesUnits(ImplicitLocOpBuilder &builder, Value activation, WeightOp matrix) {
  auto units = WeightOp::create(builder, ArrayRef(lastSize(matrix)), matrix.getName(),
                                matrix.getTransposed());
  units.setReading(WeightReading::Units);
  const auto unpadded = matrix->getAttrOfType<DenseI64ArrayAttr>(kModelShape);
  units.setUnitsOf(
      matrix.getStoredRows().value_or(unpadded ? unpadded[0] : matrix.getType().getDimSize(0)));
  return arith::MulFOp::create(builder, activation,
                               BroadcastOp::create(builder, activation.getType(), units));
}

/// The inputs of a head can have columns hundreds of times the size of the rest, which magnify the
/// rounding errors of the weights that they meet.
void keepInUnits(WeightOp matrix) {
  matrix.setReading(WeightReading::InUnits);
  for (Operation *user : matrix->getUsers()) {
    ImplicitLocOpBuilder builder(user->getLoc(), user);
    if (isMatmul(user)) {
      user->setOperand(0, timesUnits(builder, user->getOperand(0), matrix));
      continue;
    }
    builder.setInsertionPointAfter(user);
    const Value restored = timesUnits(builder, user->getResult(0), matrix);
    user->getResult(0).replaceAllUsesExcept(restored, restored.getDefiningOp());
  }
}

struct QuantizeWeights : impl::QuantizeWeightsBase<QuantizeWeights> {
  using Base::Base;

  void runOnOperation() override {
    const Quantization type = symbolizeQuantization(typeName).value_or(Quantization::None);
    if (type == Quantization::None) {
      emitError(getOperation().getLoc())
          << "cannot quantize to '" << typeName.getValue() << "'; choose int8 or fp8";
      return signalPassFailure();
    }

    // The ops of one tensor are decided together, so that a tied one is still stored once.
    llvm::MapVector<StringAttr, SmallVector<WeightOp>> byName;
    getOperation().walk([&](WeightOp weight) { byName[weight.getNameAttr()].push_back(weight); });
    for (auto &[name, weights] : byName) {
      if (!llvm::all_of(weights, [](WeightOp weight) {
            return !isAdapterFactor(weight) && llvm::all_of(weight->getUses(), allowsEightBits);
          }))
        continue;
      const bool isVocabulary = llvm::all_of(weights, hasRowForEachToken);
      const bool isHead = isVocabulary && llvm::any_of(weights, [](WeightOp weight) {
                            return llvm::any_of(weight->getUsers(), isMatmul);
                          });
      for (WeightOp weight : weights) {
        // The three bits of E4M3's fraction are too few for logits.
        weight.setQuantized(isVocabulary ? Quantization::Int8 : type);
        if (isHead)
          keepInUnits(weight);
      }
    }
  }
};

} // namespace
} // namespace llmc
