#include "compiler/Analysis/Storage.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

Type decode(StringRef codes, unsigned index, Type narrow) {
  const char code = index < codes.size() ? codes[index] : '-';
  return code == 'n' ? narrow : code == 'w' ? Float32Type::get(narrow.getContext()) : Type();
}

bool isIn(Operation *op, FusionKind kind) {
  auto region = dyn_cast<FusionOp>(op->getParentOp());
  return region && region.getKind() == kind;
}

/// `layer` applies the value's function, and is null for a step.
void collectDemands(const StorageTypes &types, Value value, LayerOp layer,
                    SetVector<Type> &demands) {
  for (OpOperand &use : value.getUses()) {
    Operation *user = use.getOwner();
    auto callee = dyn_cast<LayerOp>(user);
    // A reshape outside any region shares its input's memory.
    if (isa<ReshapeOp>(user) && !isa<FusionOp>(user->getParentOp())) {
      collectDemands(types, user->getResult(0), layer, demands);
    } else if (isa<func::ReturnOp>(user) && layer && isTraining(user)) {
      collectDemands(types, layer->getResult(use.getOperandNumber()), {}, demands);
    } else if (callee && isTraining(user)) {
      auto function =
          SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(callee, callee.getCalleeAttr());
      collectDemands(types, function.getArgument(use.getOperandNumber()), callee, demands);
    } else if (const Type demand = types.demandedBy(use)) {
      demands.insert(demand);
    }
  }
}

bool mayBeNarrow(Value result, Block &region, ArrayRef<Value> wideInputs) {
  if (!isTraining(region.getParentOp()) || !getElementTypeOrSelf(result).isF32() ||
      !hasTokenAxes(result.getType()) || result.use_empty())
    return false;
  if (llvm::all_of(result.getUsers(), llvm::IsaPred<SumTokensOp>))
    return true;
  return llvm::any_of(region, [](Operation &op) { return isProduct(&op); }) &&
         llvm::none_of(wideInputs, [&](Value input) {
           return hasTokenAxes(input.getType()) &&
                  tokenWidth(input.getType()) == tokenWidth(result.getType());
         });
}

} // namespace

Type weightStorage(WeightOp weight, Type modelType) {
  Builder builder(weight);
  if (weight.getQuantized() == Quantization::Int8)
    return builder.getI8Type();
  if (weight.getQuantized() == Quantization::Fp8)
    return builder.getType<Float8E4M3FNType>();
  return weight.getType().getRank() == 1 ? builder.getF32Type() : modelType;
}

Type wideStorage(Type type) {
  const Type element = getElementTypeOrSelf(type);
  return element.isF32() ? element : IntegerType::get(type.getContext(), 32);
}

Type StorageTypes::demandedBy(OpOperand &use) const {
  Operation *user = use.getOwner();
  if (auto tuned = dyn_cast<TunedOpInterface>(user))
    return decode(tuned.getStorageCodes().split(':').first, use.getOperandNumber(), narrow);
  // A tuned kernel reads through the views in its region.
  if (user->hasTrait<View>() && isIn(user, FusionKind::Library))
    return demandedBy(*user->use_begin());
  if (!isIn(user, FusionKind::Projection) || use.getOperandNumber() != 0)
    return {};
  if (isProduct(user))
    return narrow;
  return user->hasTrait<RowReduction>() ? wideStorage(use.get().getType()) : Type();
}

Type StorageTypes::choose(Value result, OpResult produced, LayerOp layer,
                          ArrayRef<Value> wideInputs) const {
  // It writes through them too.
  while (isa<ConcatOp, ReshapeOp>(produced.getOwner()) &&
         isIn(produced.getOwner(), FusionKind::Library))
    produced = cast<OpResult>(produced.getOwner()->getOperand(0));
  if (auto tuned = dyn_cast<TunedOpInterface>(produced.getOwner())) {
    const Type fixed =
        decode(tuned.getStorageCodes().split(':').second, produced.getResultNumber(), narrow);
    return fixed ? fixed : wideStorage(result.getType());
  }
  SetVector<Type> demands;
  collectDemands(*this, result, layer, demands);
  if (demands.empty() && mayBeNarrow(result, *produced.getParentBlock(), wideInputs))
    return narrow;
  return demands.size() == 1 ? demands[0] : wideStorage(result.getType());
}

} // namespace llmc
