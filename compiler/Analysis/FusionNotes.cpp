#include "compiler/Analysis/FusionNotes.h"

#include "compiler/Analysis/Model.h"

using namespace mlir;

namespace llmc {
namespace {

constexpr StringLiteral kNotes = "transformer.fusion_notes";

std::string reportedScope(Operation *op) {
  const StringRef scope = scopeOf(op);
  if (op->getParentOfType<func::FuncOp>().isPublic())
    return scope.str();
  return scope.empty() ? "layers.*" : "layers.*." + scope.str();
}

void note(Operation *at, StringRef kind, bool fused, const Twine &detail) {
  Builder builder(at->getContext());
  const Attribute entry =
      builder.getStrArrayAttr({kind, reportedScope(at) + (isTraining(at) ? " in training" : ""),
                               fused ? "fused" : "apart", detail.str()});
  auto module = at->getParentOfType<ModuleOp>();
  SmallVector<Attribute> notes;
  if (const auto existing = module->getAttrOfType<ArrayAttr>(kNotes))
    llvm::append_range(notes, existing);
  if (llvm::is_contained(notes, entry))
    return;
  notes.push_back(entry);
  module->setAttr(kNotes, builder.getArrayAttr(notes));
}

} // namespace

void noteFused(Operation *at, StringRef kind, const Twine &detail) { note(at, kind, true, detail); }

void noteNotFused(Operation *at, StringRef kind, const Twine &reason) {
  note(at, kind, false, reason);
}

std::vector<FusionNote> fusionNotes(ModuleOp module) {
  std::vector<FusionNote> notes;
  const auto entries = module->getAttrOfType<ArrayAttr>(kNotes);
  for (const Attribute entry : entries ? entries.getValue() : ArrayRef<Attribute>()) {
    const auto fields = dyn_cast<ArrayAttr>(entry);
    if (!fields || fields.size() != 4 || !llvm::all_of(fields, llvm::IsaPred<StringAttr>))
      continue;
    const auto text = [&](unsigned index) { return cast<StringAttr>(fields[index]).str(); };
    notes.push_back({text(0), text(1), text(2) == "fused", text(3)});
  }
  return notes;
}

StringRef reportName(Operation *op) {
  if (auto collective = dyn_cast<transformer::CollectiveOp>(op))
    return stringifyEnum(collective.getKind());
  if (auto composite = dyn_cast<CompositeOpInterface>(op))
    return composite.getFusionName();
  return op->getName().stripDialect();
}

} // namespace llmc
