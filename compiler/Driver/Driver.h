// A model and options in, an artifact out: all that `llmc compile` does but for files and flags.
#pragma once

#include "compiler/Driver/Planning.h"
#include "compiler/Pipeline/Pipeline.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <filesystem>

namespace llmc {

/// What it takes to turn requests into lengths.
struct WorkloadLimits {
  std::filesystem::path checkpoint; ///< For its tokenizer and generation defaults; may be empty.
  int64_t vocabulary = 0;
  int64_t maxLength = 0;
};

struct CompileJob {
  CompileOptions options; ///< The layout may be kAutoLayout.
  Planning planning;
  std::filesystem::path weights; ///< In place of the model's own checkpoint; may be empty.
  bool randomWeights = false;
  /// If set, at most `maxBuckets` context buckets are fitted to its result: for each length up to
  /// the greatest, how many decode steps see that many positions.
  std::function<Result<std::vector<int64_t>>(const WorkloadLimits &)> countDecodeSteps;
  int64_t maxBuckets = 1;
};

// Neither changes `model`. Faults in it go to its context as located diagnostics.

/// The artifact's checkpoint has no relative path, which depends on where it is stored.
Result<Artifact> compileModel(mlir::ModuleOp model, CompileJob job);
/// The IR that `last` leaves, with its scopes written out as attributes.
Result<mlir::OwningOpRef<mlir::ModuleOp>> compileToStage(mlir::ModuleOp model, CompileJob job,
                                                         Stage last);

} // namespace llmc
