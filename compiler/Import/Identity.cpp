#include "compiler/Import/Identity.h"

#include "compiler/Import/HashModel.h"
#include "compiler/Import/Import.h"
#include "compiler/Import/Source/Source.h"
#include "dialects/Transformer/Transformer.h"
#include "models/Config.h"
#include "models/ReadConfig.h"
#include "runtime/base/Files.h"
#include "runtime/base/FormatJson.h"
#include "runtime/checkpoint/CompanionFiles.h"
#include "runtime/checkpoint/ModelIdentity.h"
#include "runtime/checkpoint/gguf/GgufModel.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
namespace fs = std::filesystem;

namespace llmc {
namespace {
using transformer::CheckpointOp;

/// Replacing "silu" all through a module also changes its config, which then no longer says what
/// the model was imported from. This shows it.
constexpr StringLiteral kChecksumAttribute = "llmc.config_checksum";

std::string checksumOf(StringRef config) {
  return fmt::format("{:016x}", llvm::xxh3_64bits(llvm::arrayRefFromStringRef(config)));
}

CheckpointOp checkpointIn(ModuleOp module) {
  if (auto found = module.getOps<CheckpointOp>(); !found.empty())
    return *found.begin();
  auto builder = OpBuilder::atBlockBegin(module.getBody());
  return CheckpointOp::create(builder, module.getLoc(), TypeRange(), ValueRange());
}

/// Nothing unless `text` is a JSON object.
std::string onOneLine(std::string_view text) {
  const Result<Json> config = parseJson(text);
  return config.ok() && config->is_object() ? formatJson(*config) : "";
}

std::string configIn(const fs::path &folder) {
  if (folder.empty())
    return "";
  const Result<std::string> text = readFile(folder / kConfigFile, models::kMaxConfigBytes);
  return text.ok() ? onOneLine(*text) : "";
}

/// A module that was written by hand starts from the config of its weights.
std::string originalConfig(CheckpointOp checkpoint, const fs::path &ownFolder,
                           const fs::path &usedFolder) {
  const StringRef recorded = checkpoint.getConfig().value_or("");
  const auto checksum = checkpoint->getAttrOfType<StringAttr>(kChecksumAttribute);
  const bool isIntact = !checksum || checksum.getValue() == checksumOf(recorded);
  for (const std::string &config : {isIntact ? onOneLine(recorded) : "", configIn(ownFolder),
                                    configIn(usedFolder), onOneLine(recorded)})
    if (!config.empty())
      return config;
  return "";
}

bool describes(const std::string &config, uint64_t hash, MLIRContext &context) {
  const Result<models::ParsedConfig> parsed = models::parseConfig(config);
  return parsed.ok() && hashModel(*emitModule(context, {.decoder = parsed->decoder})) == hash;
}

std::string extendLineage(CheckpointOp checkpoint, uint64_t hash) {
  std::string lineage = fmt::format("{:016x}", hash);
  const auto earlier = checkpoint->getAttrOfType<StringAttr>(StringRef(kLineageAttribute));
  if (!earlier)
    return lineage;
  return earlier.getValue().starts_with(lineage) ? earlier.str() : lineage + "," + earlier.str();
}

/// The module as it will lie beside its weights.
std::string printSource(ModuleOp module, const ModelIdentity &identity) {
  CheckpointOp checkpoint = checkpointIn(module);
  const std::string lineage = extendLineage(checkpoint, identity.hash);
  // Other tools' notes are not checked, and aliases can make them unfold to any size.
  module.walk([](Operation *op) {
    for (const NamedAttribute note : llvm::to_vector(op->getDiscardableAttrs()))
      if (note.getName().strref().contains('.'))
        op->removeDiscardableAttr(note.getName());
  });
  checkpoint.removePathAttr();
  checkpoint.setRelativePath(".");
  checkpoint.removeConfigAttr();
  if (!identity.config.empty())
    recordConfig(checkpoint, identity.config);
  checkpoint->setAttr(StringRef(kLineageAttribute), StringAttr::get(module.getContext(), lineage));

  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, OpPrintingFlags().printNameLocAsPrefix());
  return text;
}

} // namespace

void recordConfig(Operation *checkpoint, const std::string &config) {
  cast<CheckpointOp>(checkpoint).setConfig(config);
  checkpoint->setAttr(kChecksumAttribute,
                      StringAttr::get(checkpoint->getContext(), checksumOf(config)));
}

Result<ModelIdentity> identifyModel(ModuleOp module, const fs::path &weights, bool randomWeights) {
  CheckpointOp checkpoint = checkpointIn(module);
  MLIRContext &context = *module.getContext();
  const fs::path ownFolder = companionFolderOf(checkpoint.getPath().value_or("").str());
  const fs::path usedFolder = weights.empty() ? ownFolder : companionFolderOf(weights);
  ModelIdentity identity{.hash = hashModel(module)};

  // The weights' config may have been edited to match an edit of the module.
  identity.config = configIn(usedFolder);
  if (!describes(identity.config, identity.hash, context)) {
    identity.config = originalConfig(checkpoint, ownFolder, usedFolder);
    identity.departsFromConfig =
        !identity.config.empty() && !describes(identity.config, identity.hash, context);
  }
  identity.source = printSource(module, identity);
  if (!randomWeights) {
    LLMC_TRY(checkConfigIn(usedFolder, identity.config));
    LLMC_TRY(checkModuleIn(usedFolder, identity.source));
  }
  return identity;
}

} // namespace llmc
