#include "compiler/Transforms/Placement/Shortfall.h"

#include "runtime/base/Quantities.h"

#include "mlir/IR/BuiltinAttributes.h"

using namespace mlir;

namespace llmc {

std::string Shortfall::describe(int64_t budgetBytes) const {
  return fmt::format("--device-memory is {}, but {}", describeBytes(budgetBytes), reason);
}

void Shortfall::emit(MLIRContext *context, int64_t budgetBytes) const {
  Diagnostic error(UnknownLoc::get(context), DiagnosticSeverity::Error);
  error << describe(budgetBytes);
  error.getMetadata().emplace_back(leastBytes);
  error.getMetadata().emplace_back(Attribute(StringAttr::get(context, reason)));
  context->getDiagEngine().emit(std::move(error));
}

Attempt::Attempt(MLIRContext *context, function_ref<Status()> work) {
  const ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) {
    if (const auto &figures = diagnostic.getMetadata(); figures.size() == 2)
      shortfall_ =
          Shortfall{figures[0].getAsInteger(), cast<StringAttr>(figures[1].getAsAttribute()).str()};
    held_.push_back(std::move(diagnostic));
  });
  status_ = work();
  const auto error = std::ranges::find(held_, DiagnosticSeverity::Error, &Diagnostic::getSeverity);
  if (!status_.ok() && error != held_.end())
    status_ = Status::failure(error->str());
}

Status Attempt::accept() {
  for (Diagnostic &each : std::exchange(held_, {}))
    each.getLocation().getContext()->getDiagEngine().emit(std::move(each));
  return status_;
}

} // namespace llmc
