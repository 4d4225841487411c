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
SetVector<Type> collectDemands(const StorageTypes &types, Value value, LayerOp layer) {
  SetVector<Type> demands;
  SmallVector<std::pair<Value, LayerOp>> aliases = {{value, layer}};
  while (!aliases.empty()) {
    const auto [alias, frame] = aliases.pop_back_val();
    for (OpOperand &use : alias.getUses()) {
      Operation *user = use.getOwner();
      auto callee = dyn_cast<LayerOp>(user);
      // A reshape outside any region shares its input's memory.
      if (isa<ReshapeOp>(user) && !isa<FusionOp>(user->getParentOp())) {
        aliases.emplace_back(user->getResult(0), frame);
      } else if (isa<func::ReturnOp>(user) && frame && isTraining(user)) {
        aliases.emplace_back(frame->getResult(use.getOperandNumber()), LayerOp());
      } else if (callee && isTraining(user)) {
        auto function = types.functions->lookup<func::FuncOp>(callee.getCallee());
        aliases.emplace_back(function.getArgument(use.getOperandNumber()), callee);
      } else if (const Type demand = types.demandedBy(use)) {
        demands.insert(demand);
      }
    }
  }
  return demands;
}

bool mayBeNarrow(Value result, Block &region, ArrayRef<Value> wideInputs) {
  if (!isTraining(region.getParentOp()) || !getElementTypeOrSelf(result).isF32() ||
      !hasTokenAxes(result.getType()) || result.use_empty())
    return false;
  if (llvm::all_of(result.getUsers(), llvm::IsaPred<SumTokensOp>))
    return true;
  return llvm::any_of(region, [](Operation &op) { return isMatmul(&op); }) &&
         llvm::none_of(wideInputs, [&](Value input) {
           return hasTokenAxes(input.getType()) &&
                  tokenWidth(input.getType()) == tokenWidth(result.getType());
         });
}

} // namespace

Type weightStorage(WeightOp weight, Type modelType) {
  Builder builder(weight);
  if (const std::optional<StringRef> encoding = weight.getEncoding())
    return builder.getType<EncodedType>(*encoding);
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
  if (isMatmul(user))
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
  const SetVector<Type> demands = collectDemands(*this, result, layer);
  if (demands.empty() && mayBeNarrow(result, *produced.getParentBlock(), wideInputs))
    return narrow;
  return demands.size() == 1 ? demands[0] : wideStorage(result.getType());
}

} // namespace llmc
