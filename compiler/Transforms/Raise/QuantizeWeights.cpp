#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"
#include "compiler/Analysis/Roles.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringSet.h"

#include <map>

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_QUANTIZEWEIGHTS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// What becomes of one weight in one layer.
struct Choice {
  std::string encoding; ///< Empty for floats.
  bool isRounded = false;
  WeightReading reading = WeightReading::Values;
  auto operator<=>(const Choice &) const = default;
};

/// Runs of 32 columns have 8-bit multipliers, under a scale for as many of them as divide the row.
Encoding groupsOf(DataType element, int64_t columns) {
  int32_t group = 256;
  while (columns % group != 0)
    group -= kBlockCodes;
  return {element, {group, kBlockCodes, DataType::BF16, /*offsets=*/true}};
}

/// Errors cost most in what is cached, and then in the logits and in the MLP's result.
DataType elementForFourBits(WeightOp weight, bool isCached) {
  if (hasRowForEachToken(weight))
    return DataType::I5;
  return isCached ? DataType::I6 : narrows(weight) ? DataType::I5 : DataType::I4;
}

class Chooser {
public:
  Chooser(ModuleOp module, StringRef type)
      : stored_(module->getAttrOfType<DictionaryAttr>(kStoredEncodings)), type_(type) {
    // The ops of one tensor are decided together, so that a tied one is still stored once.
    module.walk([&](WeightOp weight) {
      const StringRef name = weight.getName();
      if (!mayBeEncoded(weight))
        keptAsFloats_.insert(name);
      if (feedsCache(weight))
        cached_.insert(name);
      if (!hasRowForEachToken(weight))
        inLayers_.insert(name);
      else if (llvm::any_of(weight->getUsers(), isMatmul))
        heads_.insert(name);
    });
  }

  Choice choose(WeightOp weight, int64_t layer) const {
    if (keptAsFloats_.contains(weight.getName()))
      return {};
    const std::string name = substitute(weight.getName().str(), kLayerPlaceholder, layer);
    const bool stacks = weight.getName().contains(kExpertPlaceholder);
    const ArrayAttr stored = storedAs(name, 0);
    for (int64_t expert = 1; stacks && expert < weight.getType().getDimSize(0); ++expert)
      if (storedAs(name, expert) != stored)
        return {};
    return stored ? keep(weight, stored) : round(weight);
  }

private:
  ArrayAttr storedAs(const std::string &name, int64_t expert) const {
    return stored_ ? stored_.getAs<ArrayAttr>(substitute(name, kExpertPlaceholder, expert))
                   : ArrayAttr();
  }

  static Choice keep(WeightOp weight, ArrayAttr stored) {
    const auto words = llvm::to_vector(stored.getAsValueRange<StringAttr>());
    const bool isScattered = llvm::is_contained(words, kStoredScattered);
    // Experts would each need their input in another order.
    if (llvm::is_contained(words, kStoredTransposed) != weight.getTransposed() ||
        (isScattered && !llvm::all_of(weight->getUsers(), llvm::IsaPred<LinearOp>)))
      return {};
    return {words[0].str(), false, isScattered ? WeightReading::Sorted : WeightReading::Values};
  }

  Choice round(WeightOp weight) const {
    if (type_.empty())
      return {};
    const bool isVocabulary = !inLayers_.contains(weight.getName());
    const WeightReading reading = isVocabulary && heads_.contains(weight.getName())
                                      ? WeightReading::InUnits
                                      : WeightReading::Values;
    if (type_ == "int4" && lastSize(weight) % kBlockCodes == 0)
      return {nameOf(groupsOf(elementForFourBits(weight, cached_.contains(weight.getName())),
                              lastSize(weight))),
              true, reading};
    // The three bits of E4M3's fraction are too few for logits.
    return {type_ == "fp8" && !isVocabulary ? "fp8" : "int8", false, reading};
  }

  DictionaryAttr stored_;
  StringRef type_;
  llvm::StringSet<> keptAsFloats_, inLayers_, heads_, cached_;
};

/// A fact about each column of `matrix`, for each token of `activation`.
Value columnsOf(ImplicitLocOpBuilder &builder, WeightOp matrix, WeightReading fact,
                Value activation) {
  auto vector = WeightOp::create(builder, ArrayRef(lastSize(matrix)), matrix.getName(),
                                 matrix.getTransposed());
  vector.setReading(fact);
  const auto unpadded = matrix->getAttrOfType<DenseI64ArrayAttr>(kModelShape);
  vector.setUnitsOf(
      matrix.getStoredRows().value_or(unpadded ? unpadded[0] : matrix.getType().getDimSize(0)));
  return BroadcastOp::create(builder, activation.getType(), vector);
}

/// The inputs of a head can have columns hundreds of times the size of the rest, which magnify the
/// rounding errors of the weights that they meet.
void multiplyByUnits(WeightOp matrix) {
  for (Operation *user : matrix->getUsers()) {
    ImplicitLocOpBuilder builder(user->getLoc(), user);
    const auto timesUnits = [&](Value value) -> Value {
      return arith::MulFOp::create(builder, value,
                                   columnsOf(builder, matrix, WeightReading::Units, value));
    };
    if (isMatmul(user)) {
      user->setOperand(0, timesUnits(user->getOperand(0)));
      continue;
    }
    builder.setInsertionPointAfter(user);
    const Value restored = timesUnits(user->getResult(0));
    user->getResult(0).replaceAllUsesExcept(restored, restored.getDefiningOp());
  }
}

void sortInputs(WeightOp matrix) {
  for (Operation *user : matrix->getUsers()) {
    ImplicitLocOpBuilder builder(user->getLoc(), user);
    const Value input = user->getOperand(0);
    const Value order =
        arith::FPToSIOp::create(builder, tensorType(input).clone(builder.getI32Type()),
                                columnsOf(builder, matrix, WeightReading::Order, input));
    user->setOperand(0, TakeOp::create(builder, input, order));
  }
}

void applyChoices(func::FuncOp function, ArrayRef<Choice> choices) {
  for (auto [weight, choice] : llvm::zip(llvm::to_vector(function.getOps<WeightOp>()), choices)) {
    if (choice.encoding.empty())
      continue;
    weight.setEncoding(choice.encoding);
    if (choice.isRounded)
      weight.setRounding(choice.encoding);
    weight.setReading(choice.reading);
    if (choice.reading == WeightReading::InUnits)
      multiplyByUnits(weight);
    else if (choice.reading == WeightReading::Sorted)
      sortInputs(weight);
  }
}

struct QuantizeWeights : impl::QuantizeWeightsBase<QuantizeWeights> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!llvm::is_contained({"", "int8", "fp8", "int4"}, typeName.getValue())) {
      emitError(module.getLoc()) << "cannot quantize to '" << typeName.getValue()
                                 << "'; choose int8, fp8 or int4";
      return signalPassFailure();
    }
    if (typeName.empty() && !module->hasAttr(kStoredEncodings))
      return;
    const Chooser chooser(module, typeName);
    module->removeAttr(kStoredEncodings);

    SymbolTable symbols(module);
    using Variants = std::map<std::vector<Choice>, func::FuncOp>;
    DenseMap<Operation *, Variants> variants;
    const auto variantOf = [&](func::FuncOp function, int64_t layer) {
      std::vector<Choice> choices;
      for (const WeightOp weight : function.getOps<WeightOp>())
        choices.push_back(chooser.choose(weight, layer));
      Variants &known = variants[function];
      const auto [entry, isNew] = known.try_emplace(std::move(choices), function);
      if (isNew && known.size() > 1)
        symbols.insert(entry->second = function.clone(), std::next(function->getIterator()));
      return entry->second;
    };
    for (func::FuncOp entry : llvm::to_vector(module.getOps<func::FuncOp>())) {
      if (!entry.isPublic())
        continue;
      variantOf(entry, 0);
      for (LayerOp layer : entry.getOps<LayerOp>())
        layer.setCallee(
            variantOf(symbols.lookup<func::FuncOp>(layer.getCallee()), layer.getNumber())
                .getName());
    }
    for (const auto &[original, known] : variants)
      for (const auto &[choices, function] : known)
        applyChoices(function, choices);
  }
};

} // namespace
} // namespace llmc
