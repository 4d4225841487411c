// An MLIR context whose errors become a Status, and the way to get a model into it.
#pragma once

#include "runtime/base/Status.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/OwningOpRef.h"

#include <filesystem>
#include <set>

namespace llmc {

class Session {
public:
  Session();

  /// Reads a .mlir file, or the module that a folder or an artifact carries, or imports any other
  /// source. `configOnly` leaves its weights alone.
  Result<mlir::OwningOpRef<mlir::ModuleOp>> load(const std::string &input, bool configOnly);

  /// The first located error, if there was one; it says more than `status` does. Its line of the
  /// file and its notes will be printed after it.
  Status explain(Status status) const;

private:
  /// With the checkpoint that running it would find.
  Result<mlir::OwningOpRef<mlir::ModuleOp>> loadArtifact(const std::filesystem::path &path);
  Result<mlir::OwningOpRef<mlir::ModuleOp>> loadFile(const std::filesystem::path &path);
  void hear(mlir::Diagnostic &diagnostic);
  std::string excerptAt(mlir::Location location) const;

  mlir::MLIRContext context_;
  std::string fileName_, fileText_; ///< Of the .mlir file, which may be a pipe.
  std::string firstError_, errorDetails_;
  std::set<std::string> warnings_;
};

} // namespace llmc
