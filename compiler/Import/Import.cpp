#include "compiler/Import/Import.h"

#include "compiler/Import/EmitGraph.h"
#include "compiler/Import/Identity.h"
#include "compiler/Import/Source/Source.h"
#include "dialects/Transformer/Transformer.h"

using namespace mlir;

namespace llmc {
namespace {
using namespace transformer;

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
    checkpoint.setTiesAttr(builder.getDictionaryAttr(
        builder.getNamedAttr(decoder.pathOf(decoder.embedding) + ".weight",
                             builder.getStringAttr(decoder.head + ".weight"))));
}

} // namespace

OwningOpRef<ModuleOp> emitModule(MLIRContext &context, const Source &source) {
  context.loadDialect<TransformerDialect>();
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
  OpBuilder builder = OpBuilder::atBlockEnd(module->getBody());
  emitModel(builder, source);
  emitCheckpoint(builder, source);
  emitGraph(builder, models::graphOf(source.decoder));
  return module;
}

Result<OwningOpRef<ModuleOp>> importModel(MLIRContext &context, const std::string &source,
                                          const ImportOptions &options) {
  LLMC_ASSIGN(const Source resolved, resolveSource(source, options));
  return emitModule(context, resolved);
}

} // namespace llmc
