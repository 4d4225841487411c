// Turns the flags that `flops` and `plan` share into a model and a scenario.
#pragma once

#include "compiler/Cost/Report/Scenario.h"
#include "compiler/Pipeline/Pipeline.h"
#include "tools/llmc/commands/Commands.h"
#include "tools/llmc/commands/Session.h"

namespace llmc {

/// The first value, for a name that is not listed.
template <typename Enum, size_t N>
Enum named(const std::array<std::string_view, N> &names, std::string_view name) {
  return static_cast<Enum>((std::ranges::find(names, name) - names.begin()) % N);
}

/// A model, and what is asked about it.
struct Question {
  mlir::OwningOpRef<mlir::ModuleOp> model;
  CompileCommand flags;
  CompileOptions options; ///< Its batch is 0 unless the flag is given.
  cost::Scenario scenario;
};

Result<Question> readQuestion(Session &session, const FlopsCommand &command);

/// Refuses a --max-batch that so many replicas cannot hold.
Status checkBatch(const cost::Scenario &scenario, const CompileOptions &options, int64_t replicas);

} // namespace llmc
