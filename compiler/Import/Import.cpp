#include "compiler/Import/Import.h"

#include "compiler/Import/Emitter.h"
#include "compiler/Import/Identity.h"
#include "compiler/Import/Source/Source.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace llmc {
namespace {
using namespace transformer;

RankedTensorType tokenIdsType(Builder &builder) {
  return RankedTensorType::get({ShapedType::kDynamic, ShapedType::kDynamic}, builder.getI32Type());
}

func::FuncOp addFunction(OpBuilder &builder, StringRef name, TypeRange inputs,
                         ArrayRef<StringRef> inputNames, Type result) {
  const auto named = [&](StringRef text) { return NameLoc::get(builder.getStringAttr(text)); };
  auto function =
      func::FuncOp::create(builder, named(name), name, builder.getFunctionType(inputs, result));
  Block &body = function.getBody().emplaceBlock();
  for (const auto [type, inputName] : llvm::zip(inputs, inputNames))
    body.addArgument(type, named(inputName));
  return function;
}

/// One function for each different layer, placed before the forward function.
class LayerFunctions {
public:
  LayerFunctions(const models::Decoder &decoder, func::FuncOp forward)
      : decoder_(decoder), builder_(forward) {}

  func::FuncOp get(size_t index, TypeRange inputs) {
    const models::Layer &layer = decoder_.layers[index];
    for (const auto &[known, function] : functions_)
      if (*known == layer)
        return function;

    std::string name = fmt::format("{}{}block",
                                   layer.convolution        ? "conv_"
                                   : layer.attention.window ? "sliding_"
                                                            : "",
                                   layer.experts ? "expert_" : "");
    if (llvm::any_of(functions_, [&](auto entry) { return entry.second.getName() == name; }))
      name += std::to_string(index);
    func::FuncOp function = addFunction(builder_, name, inputs, {"x", "cos", "sin"}, inputs[0]);
    function.setPrivate();
    emitLayer(decoder_, layer, function.front());
    functions_.emplace_back(&layer, function);
    return function;
  }

private:
  const models::Decoder &decoder_;
  OpBuilder builder_;
  std::vector<std::pair<const models::Layer *, func::FuncOp>> functions_;
};

/// What every layer takes: the hidden state and, with RoPE, cos and sin.
SmallVector<Value> emitInputs(Emitter &emit, const models::Decoder &decoder, Value tokens) {
  emit.enter("embedding");
  const Value positions = emit.unscoped<PositionsOp>("positions", tokens.getType());
  const Value table =
      emit.weight("token_table", decoder.embedding, {decoder.vocabulary, decoder.hidden});
  Value state =
      emit.compute<EmbeddingOp>("embedded", tokens, table, emit.number(decoder.embeddingScale));
  if (!decoder.positionEmbedding.empty()) {
    const Value places = emit.weight("position_table", decoder.positionEmbedding,
                                     {decoder.maxPositions, decoder.hidden});
    const Value placed = emit.compute<EmbeddingOp>("placed", positions, places, FloatAttr());
    state = emit.compute<arith::AddFOp>("x", state, placed);
  }
  if (!decoder.rope)
    return {state};

  emit.enter("rotary");
  const models::Rope &rope = *decoder.rope;
  auto angles = emit.compute<RotaryAnglesOp>(
      "angles", positions, emit.builder().getDenseF32ArrayAttr(rope.frequencies),
      rope.magnitude == 1 ? FloatAttr() : emit.number(rope.magnitude));
  return {state, angles.getCos(), angles.getSin()};
}

Value emitHead(Emitter &emit, const models::Decoder &decoder, Value state) {
  emit.enter("head");
  const Value normed = emit.norm("normed", decoder.finalNorm, state);
  const Value matrix = emit.weight("head", decoder.tiedHead ? decoder.embedding : decoder.head,
                                   {decoder.vocabulary, decoder.hidden});
  const Value logits = emit.compute<LinearOp>("logits", normed, matrix);
  if (!decoder.logitSoftCap)
    return logits;
  const Value cap =
      emit.unscoped<SplatOp>("cap", logits.getType(), emit.number(decoder.logitSoftCap));
  const Value ratio = emit.compute<arith::DivFOp>("ratio", logits, cap);
  const Value squashed = emit.compute<math::TanhOp>("squashed", ratio);
  return emit.compute<arith::MulFOp>("capped", squashed, cap);
}

void emitForward(OpBuilder &builder, const models::Decoder &decoder) {
  const Type ids = tokenIdsType(builder);
  func::FuncOp forward =
      addFunction(builder, kForward, ids, {"tokens"}, withTokenShape(ids, {decoder.vocabulary}));
  Emitter emit(decoder, forward.front(), "");
  LayerFunctions functions(decoder, forward);

  SmallVector<Value> inputs = emitInputs(emit, decoder, forward.getArgument(0));
  for (size_t index = 0; index < decoder.layers.size(); ++index) {
    func::FuncOp function = functions.get(index, ValueRange(inputs).getTypes());
    auto layer = emit.unscoped<LayerOp>("layer" + Twine(index), function.getResultTypes(), index,
                                        function.getName(), inputs);
    inputs[0] = layer.getResult(0);
  }
  emit.unscoped<func::ReturnOp>("return", emitHead(emit, decoder, inputs[0]));
}

void emitModel(OpBuilder &builder, const Source &source) {
  const models::Decoder &decoder = source.decoder;
  const Type type = decoder.dataType == DataType::BF16  ? builder.getBF16Type()
                    : decoder.dataType == DataType::F16 ? builder.getF16Type()
                                                        : builder.getF32Type();
  ModelOp::create(builder, builder.getUnknownLoc(), source.name, decoder.maxPositions, type);
}

/// Present without weights too: --weights may name some later.
void emitCheckpoint(OpBuilder &builder, const Source &source) {
  const models::Decoder &decoder = source.decoder;
  auto checkpoint = CheckpointOp::create(builder, builder.getUnknownLoc(), TypeRange(),
                                         ValueRange(), ArrayRef<NamedAttribute>());
  recordConfig(checkpoint, source.config);
  if (!source.checkpoint.empty())
    checkpoint.setPath(source.checkpoint.string());
  checkpoint.setOptionalPrefix(decoder.optionalPrefix);
  checkpoint.setIgnoredAttr(
      builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(decoder.ignoredSuffixes)));
  if (decoder.tiedHead)
    checkpoint.setTiesAttr(builder.getDictionaryAttr(builder.getNamedAttr(
        decoder.embedding + ".weight", builder.getStringAttr(decoder.head + ".weight"))));
}

} // namespace

OwningOpRef<ModuleOp> emitModule(MLIRContext &context, const Source &source) {
  context.loadDialect<TransformerDialect>();
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
  OpBuilder builder = OpBuilder::atBlockEnd(module->getBody());
  emitModel(builder, source);
  emitCheckpoint(builder, source);
  emitForward(builder, source.decoder);
  return module;
}

Result<OwningOpRef<ModuleOp>> importModel(MLIRContext &context, const std::string &source,
                                          const ImportOptions &options) {
  LLMC_ASSIGN(const Source resolved, resolveSource(source, options));
  return emitModule(context, resolved);
}

} // namespace llmc
