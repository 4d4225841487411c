// Wide matmuls, through cuBLASLt.
#pragma once

#include "runtime/device/Device.h"
#include "runtime/device/cuda/Driver.h"

#include <map>

struct cublasLtContext;

namespace llmc::cuda {

/// The newest version that the driver can run.
Result<SharedLibrary> openCublas();

class Cublas {
public:
  explicit Cublas(const Gpu &gpu) : gpu_(gpu) {}

  /// Loads the library and gives the stream a workspace. Comes before any capture.
  Status ready(const Launch &launch, int32_t stream);
  /// False for a chunk that lies past the step's rows. Such a command must not be launched.
  static Result<bool> hasWork(const BoundCommand &command);
  Status launch(const BoundCommand &command, CUstream stream) const;

private:
  const Gpu &gpu_;
  Owned<cublasLtContext *> handle_;
  /// By stream number. Graphs run one after another, so they all share these.
  std::map<int32_t, Owned<void *>> workspaces_;
};

} // namespace llmc::cuda
