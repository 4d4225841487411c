#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Analysis/Storage.h"
#include "compiler/Passes.h"
#include "compiler/Target/Architecture.h"
#include "compiler/Transforms/Fusion/Regions.h"
#include "compiler/Transforms/Schedule/Routines.h"
#include "compiler/Transforms/Schedule/WeightRecipes.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_SCHEDULE
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

Rows rowsOfRegion(FusionOp region) {
  for (Operation &op : llvm::reverse(*region.getBody()))
    for (const Type type : op.getOperandTypes())
      if (hasTokenAxes(type))
        return rowsOf(type);
  return Rows::One;
}

/// What all of a module's programs share.
struct Tables {
  SymbolTable functions;
  RoutineTable routines;
  StorageTypes storage;
  std::map<std::pair<int64_t, int64_t>, int64_t> cacheNumbers; ///< By layer site and local number.
};

struct Buffer {
  Value handle;
  Type storage;
};

/// Schedules one application of a function: a step, or one layer of it.
class Frame {
public:
  Frame(Tables &tables, ImplicitLocOpBuilder &builder, LayerOp layer = {})
      : tables_(tables), builder_(builder), layer_(layer) {}

  void bind(Value value, Buffer buffer) { buffers_[value] = buffer; }

  LogicalResult run(Block &body) {
    for (Operation &op : body.without_terminator()) {
      builder_.setLoc(op.getLoc());
      if (auto region = dyn_cast<FusionOp>(op)) {
        dispatch(region);
      } else if (auto layer = dyn_cast<LayerOp>(op)) {
        if (failed(apply(layer)))
          return failure();
      } else if (isa<ReshapeOp>(op)) {
        bind(op.getResult(0), bufferOf(op.getOperand(0)));
      } else if (!op.hasTrait<BufferSource>()) {
        return op.emitOpError() << "is in no region; run -transformer-fuse-elementwise first";
      }
    }
    return success();
  }

private:
  WeightContext weightContext() {
    return {tables_.storage.model,
            layer_ ? std::optional<int64_t>(layer_.getNumber()) : std::nullopt};
  }

  exec::WeightOp heldOf(Value weight) {
    exec::WeightOp &held = held_[weight];
    held = held ? held : loadWeight(builder_, weight.getDefiningOp<WeightOp>(), weightContext());
    return held;
  }

  /// All of a weight, of which the replicas may each hold a part.
  Buffer gathered(exec::WeightOp held, WeightOp first) {
    const auto layout = cast<RankedTensorType>(held.getLayout());
    const Buffer part = {held, layout.getElementType()};
    const int64_t shards = held.getShards();
    if (shards == 1)
      return part;
    const DataType type = dataTypeOf(part.storage);
    const int64_t bytes =
        matrixBytes(encodingOf(part.storage), layout.getDimSize(0), layout.getDimSize(1), shards);
    const Buffer whole = {
        exec::AllocOp::create(builder_, Rows::One, bytes * shards, false, IntegerAttr()),
        part.storage};
    // Bytes and their scales travel together, as words.
    const Type moved = isQuantized(type) ? builder_.getI32Type() : part.storage;
    emit(tables_.routines.gather(builder_.getLoc(), bytes / byteSize(dataTypeOf(moved)), moved,
                                 first.getName()),
         {part, whole}, Rows::One, *first->user_begin());
    return whole;
  }

  /// Weights, caches and step arrays get their op on first use, so a merged weight has just one.
  Buffer bufferOf(Value value) {
    if (const auto known = buffers_.find(value); known != buffers_.end())
      return known->second;
    const StorageTypes &storage = tables_.storage;
    if (auto weight = value.getDefiningOp<WeightOp>())
      return buffers_[value] = gathered(heldOf(weight), weight);
    if (auto held = value.getDefiningOp<HeldOp>()) {
      exec::WeightOp loaded = heldOf(held.getWeight());
      return {loaded, getElementTypeOrSelf(loaded.getLayout())};
    }
    if (auto cache = value.getDefiningOp<CacheOp>()) {
      const auto site = layer_ ? layer_->getAttrOfType<IntegerAttr>(kLayerSite) : IntegerAttr();
      auto &numbers = tables_.cacheNumbers;
      const auto entry =
          numbers.try_emplace({site ? site.getInt() : -1, cache.getNumber()}, numbers.size()).first;
      const Type element =
          cache.getCodes().value_or(cache.getPerSequence() ? builder_.getF32Type() : storage.model);
      const int64_t heads = std::max<int64_t>(cache.getHeads(), 1);
      return buffers_[value] = {
                 exec::CacheOp::create(
                     builder_, entry->second,
                     heads * cachedHeadBytes(dataTypeOf(element), cache.getWidth() / heads),
                     cache.getWindow(), cache.getPerSequence()),
                 element};
    }
    if (auto state = value.getDefiningOp<WeightStateOp>()) {
      const auto partial = state->getAttrOfType<IntegerAttr>(kPartialAxes);
      return buffers_[value] = {exec::WeightStateOp::create(builder_, state.getArray(),
                                                            heldOf(state.getWeight()),
                                                            partial ? partial.getInt() : 0),
                                builder_.getF32Type()};
    }
    auto array = value.getDefiningOp<StepArrayOp>();
    return buffers_[value] = {
               exec::StepArrayOp::create(builder_, array.getArray(), array.getWindow()),
               wideStorage(value.getType())};
  }

  Buffer allocate(Type type, Type storage) {
    const int64_t rowBytes = tokenWidth(type) * byteSize(dataTypeOf(storage));
    return {exec::AllocOp::create(builder_, rowsOf(type), rowBytes, false, IntegerAttr()), storage};
  }

  void emit(func::FuncOp routine, ArrayRef<Buffer> buffers, Rows rows, Operation *source) {
    std::string scope = scopeOf(source).str();
    if (layer_)
      scope = fmt::format("layers.{}{}{}", layer_.getNumber(), scope.empty() ? "" : ".", scope);
    exec::DispatchOp::create(builder_, routine.getName(),
                             llvm::map_to_vector(buffers, [](Buffer each) { return each.handle; }),
                             rows, /*stream=*/0, /*host=*/false, scope);
  }

  /// The backward pass and the loss have no kernels for codes, so they get floats for a moment.
  Buffer decodedIfNeeded(Buffer matrix, Value weight, FusionOp region) {
    const bool needsFloats = llvm::any_of(weight.getUsers(), [&](Operation *user) {
      return user->getParentOp() == region &&
             (isa<HeadLossOp>(user) ||
              (region.getKind() == FusionKind::Projection && isMatmul(user) && isTransposed(user)));
    });
    if (!isa<EncodedType>(matrix.storage) || !needsFloats)
      return matrix;
    const Buffer floats = allocate(weight.getType(), tables_.storage.model);
    emit(tables_.routines.conversion(region.getLoc(), weight.getType(), matrix.storage,
                                     floats.storage),
         {matrix, floats}, Rows::One, region);
    return floats;
  }

  /// The input's buffer, converted if its producer could not store it as this region needs.
  Buffer inputBuffer(Value input, FusionOp region) {
    const Buffer stored = bufferOf(input);
    for (OpOperand &use : input.getUses()) {
      const Type demand = tables_.storage.demandedBy(use);
      if (use.getOwner()->getParentOp() != region || !demand || demand == stored.storage)
        continue;
      Buffer &converted = conversions_[stored.handle];
      if (!converted.handle) {
        converted = allocate(input.getType(), demand);
        emit(tables_.routines.conversion(region.getLoc(), input.getType(), stored.storage, demand),
             {stored, converted}, rowsOf(input.getType()), region);
      }
      return converted;
    }
    return stored;
  }

  void dispatch(FusionOp region) {
    const SetVector<Value> inputs = inputsOf(region);
    DenseMap<Value, Buffer> merged;
    if (region.getKind() == FusionKind::Projection) {
      const Projection projection = *analyseProjection(*region.getBody());
      const Buffer weight = gathered(loadMergedWeight(builder_, projection, weightContext()),
                                     storedMatrixOf(projection.segments[0].matmuls[0]));
      for (const Segment &segment : projection.segments)
        for (Operation *matmul : segment.matmuls)
          merged[matmul->getOperand(1)] = weight;
    }

    SmallVector<Buffer> buffers;
    SmallVector<Value> wideInputs;
    for (const Value input : inputs) {
      buffers.push_back(decodedIfNeeded(
          merged.contains(input) ? merged[input] : inputBuffer(input, region), input, region));
      if (buffers.back().storage.isF32())
        wideInputs.push_back(input);
    }
    for (auto [result, yielded] :
         llvm::zip(region.getResults(), region.getBody()->getTerminator()->getOperands())) {
      if (auto write = yielded.getDefiningOp<CacheWriteOp>())
        bind(result, bufferOf(write.getCache()));
      else if (!buffers_.contains(result))
        bind(result,
             allocate(result.getType(),
                      tables_.storage.choose(result, cast<OpResult>(yielded), layer_, wideInputs)));
      buffers.push_back(bufferOf(result));
    }
    const ArrayAttr storage = builder_.getTypeArrayAttr(
        llvm::map_to_vector(buffers, [](Buffer each) { return each.storage; }));
    emit(tables_.routines.outline(region, inputs.getArrayRef(), storage), buffers,
         rowsOfRegion(region), region);
  }

  LogicalResult apply(LayerOp layer) {
    Block &body = tables_.functions.lookup<func::FuncOp>(layer.getCallee()).front();
    Frame inner(tables_, builder_, layer);
    for (auto [argument, input] : llvm::zip(body.getArguments(), layer.getInputs()))
      inner.bind(argument, bufferOf(input));
    if (failed(inner.run(body)))
      return failure();
    for (auto [result, returned] :
         llvm::zip(layer.getResults(), body.getTerminator()->getOperands()))
      bind(result, inner.bufferOf(returned));
    return success();
  }

  Tables &tables_;
  ImplicitLocOpBuilder &builder_;
  LayerOp layer_; ///< Null for a step.
  DenseMap<Value, Buffer> buffers_;
  DenseMap<Value, exec::WeightOp> held_;
  DenseMap<Value, Buffer> conversions_; ///< By the handle of the buffer in the other float type.
};

LogicalResult scheduleStep(Tables &tables, func::FuncOp step) {
  ImplicitLocOpBuilder builder(step.getLoc(), step);
  if (step.getNumArguments() > 0)
    return step.emitOpError() << "takes arguments; run -transformer-derive-steps first";
  auto program = exec::ProgramOp::create(builder, step.getName(), nullptr, nullptr, nullptr,
                                         nullptr, nullptr, nullptr);
  builder.createBlock(&program.getRegion());
  Frame frame(tables, builder);
  for (const auto [result, array] :
       llvm::zip(step.front().getTerminator()->getOperands(),
                 std::array{StepArray::Logprobs, StepArray::RouterSums}))
    frame.bind(result, {exec::StepArrayOp::create(builder, array), builder.getF32Type()});
  return frame.run(step.front());
}

struct Schedule : impl::ScheduleBase<Schedule> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    ModelOp model = findModel(module);
    const Result<Architecture> target = Architecture::parse(architecture.getValue());
    if (!target.ok())
      emitError(module.getLoc()) << target.status().message();
    if (!model || !target.ok())
      return signalPassFailure();

    const DataType activation =
        target->kernelLibrary()->activationType(dataTypeOf(model.getDtype()));
    Tables tables{SymbolTable(module),
                  RoutineTable(module),
                  {model.getDtype(), elementTypeOf(activation, &getContext())}};
    tables.storage.functions = &tables.functions;
    const auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
    for (func::FuncOp function : functions)
      if (function.isPublic() && failed(scheduleStep(tables, function)))
        return signalPassFailure();
    for (func::FuncOp function : functions)
      function.erase();
  }
};

} // namespace
} // namespace llmc
