#include "tools/llmc/commands/Session.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Import/Import.h"
#include "compiler/Pipeline/ModelFile.h"
#include "compiler/Pipeline/Pipeline.h"
#include "runtime/base/Printable.h"
#include "runtime/checkpoint/AdapterConfig.h"
#include "runtime/checkpoint/ModelIdentity.h"
#include "tools/cli/terminal/Output.h"
#include "tools/cli/terminal/ProgressBar.h"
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

} // namespace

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

Result<OwningOpRef<ModuleOp>> Session::load(const std::string &input, bool configOnly) {
  const std::string extension =
      StringRef(std::filesystem::path(input).extension().string()).lower();
  if (extension == ".mlir")
    return loadFile(input);
  if (extension == ".llmc")
    return fail("{} is already compiled; give its .mlir file or its checkpoint", input);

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
