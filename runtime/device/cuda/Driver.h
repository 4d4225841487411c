// The CUDA driver's entry points, and the one GPU that they are used on.
#pragma once

#include "runtime/device/cuda/Libraries.h"

#include <cuda.h>

#include <functional>
#include <memory>

#define LLMC_DRIVER_ENTRIES(X)                                                                     \
  X(cuInit)                                                                                        \
  X(cuDriverGetVersion)                                                                            \
  X(cuGetErrorName)                                                                                \
  X(cuGetErrorString)                                                                              \
  X(cuDeviceGet)                                                                                   \
  X(cuDeviceGetAttribute)                                                                          \
  X(cuDeviceGetCount)                                                                              \
  X(cuDeviceGetUuid)                                                                               \
  X(cuDeviceTotalMem)                                                                              \
  X(cuDeviceGetName)                                                                               \
  X(cuDevicePrimaryCtxRetain)                                                                      \
  X(cuDevicePrimaryCtxRelease)                                                                     \
  X(cuCtxGetCurrent)                                                                               \
  X(cuCtxSetCurrent)                                                                               \
  X(cuMemGetInfo)                                                                                  \
  X(cuMemAlloc)                                                                                    \
  X(cuMemFree)                                                                                     \
  X(cuMemHostAlloc)                                                                                \
  X(cuMemFreeHost)                                                                                 \
  X(cuMemHostRegister)                                                                             \
  X(cuMemHostUnregister)                                                                           \
  X(cuMemcpyAsync)                                                                                 \
  X(cuMemcpyHtoDAsync)                                                                             \
  X(cuMemcpyDtoHAsync)                                                                             \
  X(cuMemsetD8Async)                                                                               \
  X(cuStreamCreate)                                                                                \
  X(cuStreamDestroy)                                                                               \
  X(cuStreamSynchronize)                                                                           \
  X(cuStreamWaitEvent)                                                                             \
  X(cuStreamBeginCapture)                                                                          \
  X(cuStreamEndCapture)                                                                            \
  X(cuEventCreate)                                                                                 \
  X(cuEventDestroy)                                                                                \
  X(cuEventRecord)                                                                                 \
  X(cuEventSynchronize)                                                                            \
  X(cuModuleLoadDataEx)                                                                            \
  X(cuModuleUnload)                                                                                \
  X(cuModuleGetFunction)                                                                           \
  X(cuFuncSetAttribute)                                                                            \
  X(cuLaunchKernelEx)                                                                              \
  X(cuLaunchHostFunc)                                                                              \
  X(cuGraphInstantiateWithFlags)                                                                   \
  X(cuGraphDestroy)                                                                                \
  X(cuGraphLaunch)                                                                                 \
  X(cuGraphExecDestroy)

namespace llmc::cuda {

struct Driver {
  LLMC_DRIVER_ENTRIES(LLMC_DECLARE_ENTRY)
  int version = 0; ///< The newest CUDA that it supports: 12030 for 12.3.

  /// Loads and initialises the driver, once for the process.
  static Result<const Driver *> load();

  /// "`action`: the driver's words (CUDA_ERROR_...)" unless `result` is success.
  Status check(CUresult result, std::string_view action) const;
  /// Of the visible GPU number `ordinal`.
  Result<int> attribute(CUdevice_attribute which, int ordinal) const;
  Result<int> computeCapability(int ordinal = 0) const;
  Result<std::string> matmulName(int ordinal) const;
};

/// Makes a context current on the calling thread while it lives. A program that embeds the runtime
/// may work on another GPU, so the context that it had comes back afterwards.
class [[nodiscard]] ContextScope {
public:
  ContextScope(const Driver &driver, CUcontext context);
  ContextScope(const ContextScope &) = delete;
  ContextScope &operator=(const ContextScope &) = delete;
  ~ContextScope();

  const Driver *operator->() const { return &driver_; }

private:
  const Driver &driver_;
  CUcontext callers_ = nullptr;
};

/// A handle of the driver or of a library, which is released on destruction.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, std::function<void(Handle)>>;

/// A GPU's primary context, and the stream that all work is queued on.
class Gpu {
public:
  static Result<std::unique_ptr<Gpu>> open(int ordinal = 0);
  Gpu(const Gpu &) = delete;
  Gpu &operator=(const Gpu &) = delete;
  ~Gpu();

  /// The driver, in this GPU's context. Keep the result for as long as a library is called.
  ContextScope api() const { return {driver_, context_}; }
  Status check(CUresult result, std::string_view action) const {
    return driver_.check(result, action);
  }

  const std::string &name() const { return name_; }
  int computeCapability() const { return computeCapability_; }
  int multiprocessors() const { return multiprocessors_; }
  Result<int> attribute(CUdevice_attribute which) const {
    return driver_.attribute(which, ordinal_);
  }
  CUstream queue() const { return queue_.get(); }
  Status synchronize() const;

  Result<Owned<CUstream>> makeStream() const;
  Result<Owned<CUevent>> makeEvent() const;
  Result<int64_t> freeBytes() const;
  /// Both kinds of memory wait for the queue before they are freed.
  Result<Owned<void *>> allocate(int64_t bytes) const;
  Result<Owned<void *>> allocatePinned(int64_t bytes) const;

private:
  Gpu(const Driver &driver, int ordinal) : driver_(driver), ordinal_(ordinal) {}

  const Driver &driver_;
  int ordinal_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::string name_;
  int computeCapability_ = 0, multiprocessors_ = 0;
  Owned<CUstream> queue_;
};

} // namespace llmc::cuda
