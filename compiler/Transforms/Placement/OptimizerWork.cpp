#include "compiler/Transforms/Placement/OptimizerWork.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Transforms/Placement/Streams.h"
#include "kernels/abi/Training.h"

using namespace mlir;

namespace llmc::placement {
namespace {

static_assert(sizeof(OptimizerSettings) <= kSettingsBytes);

/// The pool and the store each start with a copy of the settings.
Value settingsInPool(ImplicitLocOpBuilder &builder) {
  return exec::ChunkOp::create(builder, kSettingsBytes, 0);
}
Value settingsInStore(ImplicitLocOpBuilder &builder) { return exec::StoreOp::create(builder, 0); }
Value settingsFromHost(ImplicitLocOpBuilder &builder) {
  return exec::StepArrayOp::create(builder, transformer::StepArray::Optimizer);
}

} // namespace

OptimizerWork::OptimizerWork(SymbolTable &symbols, exec::ProgramOp update,
                             const Statement &statement, const Plan &plan)
    : symbols_(symbols), update_(update), plan_(plan) {
  for (exec::DispatchOp dispatch : update.getOps<exec::DispatchOp>()) {
    const Value subject = dispatch.getBuffers().front();
    const std::optional<int32_t> tensor = statement.tensorOf(subject);
    if (!tensor || plan.packOf(*tensor).tier == Tier::Device)
      continue;
    moved_.push_back(dispatch);
    // The other dispatch on a tensor is its AdamW, whose subject is the weight.
    if (subject.getDefiningOp<exec::WeightStateOp>())
      squareSums_[*tensor] = dispatch;
  }
}

void OptimizerWork::startSum(ImplicitLocOpBuilder &builder) {
  sum_ = settingsInPool(builder);
  exec::ClearOp::create(builder, sum_, sizeof(OptimizerSettings));
}

void OptimizerWork::addSquares(ImplicitLocOpBuilder &builder, int32_t tensor, Value gradient) {
  builder.clone(*squareSums_.at(tensor))->setOperands({gradient, sum_});
}

void OptimizerWork::addAdamW(ImplicitLocOpBuilder &builder, SmallVector<Value> arrays,
                             DataType type, int64_t elements, int32_t stream,
                             transformer::When when) {
  const bool onHost = stream == kHostStream;
  arrays.push_back(onHost ? settingsInStore(builder) : settingsFromHost(builder));
  exec::DispatchOp::create(builder, adamWRoutine(type, elements, onHost), arrays,
                           transformer::Rows::One, stream, onHost, "optimizer", when);
}

/// Over a flat run of elements.
StringRef OptimizerWork::adamWRoutine(DataType type, int64_t elements, bool onHost) {
  func::FuncOp &routine = adamWRoutines_[{type, elements, onHost}];
  if (routine)
    return routine.getName();

  constexpr int64_t kColumns = kAlignment / sizeof(float);
  static_assert(kMostUpdatedElements / kColumns <= transformer::kMaxAxisSize);
  OpBuilder builder(update_.getContext());
  // The weight, the four arrays beside it, and the settings.
  SmallVector<Type> types(kArrayCount + 1, builder.getType<transformer::StateType>());
  SmallVector<Type> storage(types.size(), builder.getF32Type());
  types[kWeight] = RankedTensorType::get({elements / kColumns, kColumns}, builder.getF32Type());
  storage[kWeight] = elementTypeOf(type, builder.getContext());

  routine = func::FuncOp::create(update_.getLoc(), onHost ? "host_adamw" : "streamed_adamw",
                                 builder.getFunctionType(types, {}));
  routine.setPrivate();
  routine->setAttr(exec::kKindAttribute,
                   builder.getStringAttr(stringifyEnum(transformer::FusionKind::Library)));
  routine->setAttr(exec::kStorageAttribute, builder.getTypeArrayAttr(storage));
  if (onHost)
    routine->setAttr(exec::kHostAttribute, builder.getUnitAttr());
  builder.setInsertionPointToEnd(routine.addEntryBlock());
  transformer::AdamWOp::create(builder, routine.getLoc(), TypeRange(), routine.getArguments());
  func::ReturnOp::create(builder, routine.getLoc());
  symbols_.insert(routine);
  return routine.getName();
}

void OptimizerWork::finishUpdate() {
  for (const exec::DispatchOp dispatch : moved_)
    dispatch->erase();

  // The host has just written the settings with a sum of 0, and the pool's copy has only the sum.
  // After these two copies, both have both.
  auto builder = ImplicitLocOpBuilder::atBlockBegin(update_.getLoc(), update_.getBody());
  const Value settings = settingsFromHost(builder), withSum = settingsInPool(builder);
  exec::CopyOp::create(builder, settings, withSum, kHostSettingsBytes);
  exec::CopyOp::create(builder, withSum, settings, sizeof(OptimizerSettings));
  builder.setInsertionPointToEnd(update_.getBody());
  if (llvm::any_of(plan_.packs, [](const Pack &pack) { return pack.updatesOnHost; }))
    exec::CopyOp::create(builder, settings, settingsInStore(builder), sizeof(OptimizerSettings));
}

} // namespace llmc::placement
