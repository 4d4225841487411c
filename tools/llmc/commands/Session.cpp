#include "tools/llmc/commands/Session.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Import/Import.h"
#include "compiler/Pipeline/ModelFile.h"
#include "compiler/Pipeline/Pipeline.h"
#include "dialects/Transformer/Transformer.h"
#include "runtime/base/Printable.h"
#include "runtime/checkpoint/AdapterConfig.h"
#include "runtime/checkpoint/ModelIdentity.h"
#include "runtime/executor/CheckpointSearch.h"
#include "tools/cli/terminal/Output.h"
#include "tools/cli/terminal/ProgressBar.h"
#include "tools/llmc/commands/Commands.h"
#include "tools/llmc/commands/SourceExcerpt.h"

using namespace mlir;

namespace llmc {
namespace {

std::string describe(const Diagnostic &diagnostic) {
  const Location location = diagnostic.getLocation();
  std::string text;
  if (const auto place = location->findInstanceOf<FileLineColLoc>(); place && place.getLine() > 0)
    text = fmt::format("{}:{}:{}: ", place.getFilename().str(), place.getLine(), place.getColumn());
  if (const auto scoped = dyn_cast<FusedLocWith<StringAttr>>(location))
    text += scoped.getMetadata().str() + ": ";
  return text + diagnostic.str();
}

bool hasExtension(const std::string &input, StringRef extension) {
  return extension.equals_insensitive(std::filesystem::path(input).extension().string());
}

} // namespace

bool namesArtifact(const std::string &input) { return hasExtension(input, ".llmc"); }

Session::Session() {
  DialectRegistry registry;
  registerDialects(registry);
  context_.appendDialectRegistry(registry);
  context_.loadAllAvailableDialects();
  context_.printOpOnDiagnostic(false);
  context_.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) { hear(diagnostic); });
}

void Session::hear(Diagnostic &diagnostic) {
  // Each step of a model has the same ops.
  if (diagnostic.getSeverity() == DiagnosticSeverity::Warning &&
      warnings_.insert(describe(diagnostic)).second)
    printWarning(describe(diagnostic));
  if (diagnostic.getSeverity() != DiagnosticSeverity::Error || !firstError_.empty())
    return;
  firstError_ = describe(diagnostic);
  errorDetails_ = excerptAt(diagnostic.getLocation());
  for (const Diagnostic &note : diagnostic.getNotes()) {
    errorDetails_ += printableLine("note: " + describe(note)) + "\n";
    if (note.getLocation() != diagnostic.getLocation())
      errorDetails_ += excerptAt(note.getLocation());
  }
}

std::string Session::excerptAt(Location location) const {
  const auto place = location->findInstanceOf<FileLineColLoc>();
  return place && place.getFilename() == fileName_
             ? sourceExcerpt(fileText_, place.getLine(), place.getColumn())
             : "";
}

Result<OwningOpRef<ModuleOp>> Session::loadFile(const std::filesystem::path &path) {
  fileName_ = path.string();
  LLMC_ASSIGN(fileText_, readModelText(path));
  return parseModel(context_, fileText_, path);
}

Result<OwningOpRef<ModuleOp>> Session::loadArtifact(const std::filesystem::path &path) {
  LLMC_ASSIGN(const Artifact artifact, readArtifact(path));
  if (artifact.source.empty())
    return fail("{} is from llmc 0.1.0 and carries no source; compile its .mlir file or its "
                "checkpoint again",
                path.string());
  fileName_ = path.string();
  fileText_ = artifact.source;
  LLMC_ASSIGN(OwningOpRef<ModuleOp> module, parseModel(context_, fileText_, path));
  const std::filesystem::path found = findCheckpoint(artifact.checkpoint, path);
  const std::string place = found.empty() ? artifact.checkpoint.absolutePath : found.string();
  if (place.empty())
    for (auto checkpoint : module->getOps<transformer::CheckpointOp>())
      checkpoint.removePathAttr();
  else
    setCheckpointPath(*module, place);
  return module;
}

Result<OwningOpRef<ModuleOp>> Session::load(const std::string &input, bool configOnly) {
  if (hasExtension(input, ".mlir"))
    return loadFile(input);
  if (namesArtifact(input))
    return loadArtifact(input);

  const std::filesystem::path folder = input;
  LLMC_ASSIGN(const std::string saved, readSavedModule(folder));
  if (std::error_code ignored; !saved.empty() && !exists(folder / kAdapterConfigFile, ignored))
    return loadFile(folder / kModuleFile);

  std::string downloading;
  std::optional<ProgressBar> bar;
  const auto progress = [&](const std::string &file, int64_t done, int64_t total) {
    if (std::exchange(downloading, file) != file)
      bar.emplace(file, ProgressBar::Unit::Bytes);
    bar->update(done, total);
  };
  const auto warn = [&](const std::string &message) {
    if (bar)
      bar->clear();
    printWarning(message);
  };
  return importModel(context_, input, {progress, warn, configOnly});
}

Status Session::explain(Status status) const {
  if (status.ok() || firstError_.empty())
    return status;
  return Status::failure(firstError_).withDetails(errorDetails_);
}

} // namespace llmc
