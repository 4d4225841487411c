// What an artifact records about its model, so that weights are loaded and saved as what they are.
#pragma once

#include "runtime/base/Status.h"

#include "mlir/IR/BuiltinOps.h"

#include <filesystem>

namespace llmc {

/// As the fields of an Artifact.
struct ModelIdentity {
  std::string source;
  uint64_t hash = 0;
  std::string config;
  bool departsFromConfig = false;
};

/// Uses up `module`, which is as it was given, and which the input stage accepts. Refuses weights
/// of another model: those that `weights` names, or if it is empty the module's own.
Result<ModelIdentity> identifyModel(mlir::ModuleOp module, const std::filesystem::path &weights,
                                    bool randomWeights);

/// Notes on a checkpoint op the config that its model was imported from.
void recordConfig(mlir::Operation *checkpoint, const std::string &config);

} // namespace llmc
