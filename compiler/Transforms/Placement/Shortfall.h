// A budget that placement refuses, in a form that callers can act on.
#pragma once

#include "runtime/base/Status.h"

#include "mlir/IR/Diagnostics.h"

namespace llmc {

struct Shortfall {
  int64_t leastBytes = 0;
  std::string reason; ///< Such as "the least that works with --placement const is 4096B".

  std::string describe(int64_t budgetBytes) const;
  /// As an error, which Attempt recognises.
  void emit(mlir::MLIRContext *context, int64_t budgetBytes) const;
};

/// Runs one of several alternatives, and holds back its errors and warnings.
class Attempt {
public:
  Attempt(mlir::MLIRContext *context, llvm::function_ref<Status()> work);

  /// A failure has the text of the first error.
  const Status &status() const { return status_; }
  /// If it failed for its budget.
  const std::optional<Shortfall> &shortfall() const { return shortfall_; }
  /// Lets out what was held back.
  Status accept();

private:
  std::vector<mlir::Diagnostic> held_;
  std::optional<Shortfall> shortfall_;
  Status status_;
};

} // namespace llmc
