// Runs any pass or stage on a file of IR.
#include "compiler/Cost/Analyze.h"
#include "compiler/Passes.h"
#include "compiler/Pipeline/Pipeline.h"
#include "dialects/Transformer/Transformer.h"
#include "runtime/base/Printable.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

namespace {

void makePrintable(mlir::Diagnostic &diagnostic) {
  for (mlir::Diagnostic &note : diagnostic.getNotes())
    makePrintable(note);
  const std::string text = diagnostic.str(), shown = llmc::printable(text, "\n");
  if (shown == text)
    return;
  llvm::fill(diagnostic.getArguments(), mlir::DiagnosticArgument(llvm::StringRef("")));
  diagnostic << llvm::Twine(shown);
}

/// MLIR's driver has its handler by the time that a dialect loads, so this one comes before it.
void filterDiagnostics(mlir::MLIRContext *context,
                       llmc::transformer::TransformerDialect * /*loaded*/) {
  context->getDiagEngine().registerHandler([](mlir::Diagnostic &diagnostic) {
    makePrintable(diagnostic);
    return mlir::failure();
  });
}

} // namespace

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  llmc::registerDialects(registry);
  registry.addExtension(filterDiagnostics);
  llmc::registerPasses();
  llmc::registerPipelines();
  llmc::cost::registerReportPass();
  mlir::registerCanonicalizer();
  mlir::registerCSE();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "llmc's pass driver\n", registry));
}
