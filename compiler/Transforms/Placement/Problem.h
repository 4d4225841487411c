// What placement is asked. Of this folder, only Place, Statement and Rewriting know MLIR.
#pragma once

#include "runtime/artifact/Artifact.h"

namespace llmc::placement {

/// A weight, as one rank holds it.
struct Tensor {
  DataType type = DataType::F32;
  int64_t elements = 0;
  WeightRole role = WeightRole::Frozen;

  bool learns() const { return role != WeightRole::Frozen; }
};

/// Reads a tensor, or adds to its gradient.
struct Access {
  int32_t tensor = 0;
  bool gradient = false;
};

/// One dispatch.
struct Work {
  std::vector<Access> accesses;
  double seconds = 0;
};

/// In bytes a second.
struct Rates {
  double memory = 0; ///< On the device.
  double link = 0;   ///< Each way between the device and the store.
  double host = 0;   ///< Of AdamW on the host.
};

enum class UpdateSite : uint8_t { Fastest, Host, Device };

/// The programs of one use.
struct Problem {
  std::vector<Tensor> tensors;
  /// The first is the one that runs most. If any tensor learns, it is the train step.
  std::vector<std::vector<Work>> programs;
  Rates rates;
  UpdateSite updateSite = UpdateSite::Device;
  /// For weights, gradients and optimizer state on the device.
  int64_t budgetBytes = kUnbounded;
  bool onlyWhatIsInUse = false; ///< Nothing stays on the device, even if the budget has room.
};

/// AdamW reads and writes a gradient, a master and two moments, and writes a narrower weight.
inline int64_t updateTraffic(DataType type) {
  return 32 + (type == DataType::F32 ? 0 : byteSize(type));
}

} // namespace llmc::placement
