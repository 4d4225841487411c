// The stand-in's one GPU, and the frame that every entry point runs in.
#pragma once

#include "test/cuda-standin/driver/Queue.h"
#include "test/cuda-standin/machine/Interpreter.h"

#include <any>

namespace llmc::standin {

/// Read from the environment on first use.
struct Settings {
  int computeCapability = 90;     ///< LLMC_STANDIN_SM
  int driverVersion = 13000;      ///< LLMC_STANDIN_DRIVER
  uint64_t memoryBytes = 1 << 30; ///< LLMC_STANDIN_MEMORY_MIB
  int gpus = 1;                   ///< LLMC_STANDIN_GPUS. A process can open any one of them.
  int multiprocessors = 6;        ///< Few, so that persistent blocks each get several tiles.
  uint32_t seed = 1;              ///< LLMC_STANDIN_SEED

  static const Settings &get();
  uint32_t maxSharedBytes() const;
};

/// The primary context. Releasing it for the last time clears all of this, a sticky error too.
class Context {
public:
  /// Hands the caller a new object, as one of the driver's opaque handles.
  template <typename Handle, typename Object>
  void publish(Handle *handle, std::shared_ptr<Object> object) {
    *handle = reinterpret_cast<Handle>(object.get());
    objects_[*handle] = std::move(object);
  }

  template <typename Object>
  const std::shared_ptr<Object> &find(const void *handle) const {
    const auto entry = objects_.find(handle);
    const auto *object =
        entry == objects_.end() ? nullptr : std::any_cast<std::shared_ptr<Object>>(&entry->second);
    if (!object)
      fault(CUDA_ERROR_INVALID_HANDLE, "{} is no live handle of the right kind", handle);
    return *object;
  }

  template <typename Object>
  void destroy(const void *handle) {
    find<Object>(handle);
    objects_.erase(handle);
  }

  uint64_t freeBytes() const {
    const uint64_t total = Settings::get().memoryBytes;
    return total - std::min(total, memory.deviceBytesInUse() + overheadBytes);
  }
  void takeOverhead(uint64_t bytes) {
    if (bytes > freeBytes())
      throw Fault{CUDA_ERROR_OUT_OF_MEMORY};
    overheadBytes += bytes;
  }

  /// There is no default stream.
  Stream &stream(CUstream handle) const { return *find<Stream>(handle); }

  std::mt19937 random{Settings::get().seed};
  GlobalMemory memory;
  Queue queue{memory, random};
  Interpreter interpreter{memory, random};
  /// Device memory that graphs and the libraries' code have taken.
  uint64_t overheadBytes = 0;
  /// Every collective writes here, so that two that nothing orders show as a race.
  uint64_t collectiveTurn = 0;
  CUdevice device = 0;
  CUresult stickyError = CUDA_SUCCESS;

private:
  std::map<const void *, std::any> objects_;
};

/// Runs `body` in the calling thread's context, under the driver's lock. A fault becomes one line
/// on stderr and the result.
CUresult inContext(const char *entryPoint, const std::function<void(Context &)> &body);

void report(std::string_view message);

} // namespace llmc::standin
