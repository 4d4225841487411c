// What the runtime needs of a device. Buckets, batching and loading are all above this line.
#pragma once

#include "runtime/artifact/Artifact.h"
#include "runtime/base/Status.h"
#include "runtime/collectives/CollectiveCall.h"
#include "runtime/collectives/Ranks.h"

#include <memory>
#include <span>

namespace llmc {

/// An address on the device, or in its pinned host memory.
using DeviceAddress = uint64_t;

/// Memory aligned to 256 bytes, freed on destruction, which must come before the device's.
class Allocation {
public:
  virtual ~Allocation() = default;
  virtual DeviceAddress address() const = 0;
};

/// A Launch with its sizes and addresses filled in, or one of a program's other commands.
struct BoundCommand {
  Command::Kind kind = Command::Kind::Dispatch;
  int32_t stream = 0;
  int32_t event = 0;
  const Launch *launch = nullptr; ///< Borrowed, for Dispatch and HostTask.
  std::array<int64_t, 3> grid{1, 1, 1};
  /// The launch's arguments. For a Copy: source, destination, bytes. For a Clear: address, bytes.
  std::vector<uint64_t> arguments;
};

/// Commands made ready to run again and again: on CUDA, a graph.
class Executable {
public:
  virtual ~Executable() = default;
  /// Queues one run behind the device's earlier work.
  virtual Status launch() = 0;
};

/// A point in the device's queue that the host can wait for.
class Fence {
public:
  virtual ~Fence() = default;
  /// Moves the fence behind everything queued so far.
  virtual Status record() = 0;
  virtual Status wait() = 0;
};

/// One in-order queue of work, driven from one thread. The CPU device does the work at once.
class Device {
public:
  virtual ~Device() = default;

  virtual std::string name() const = 0;
  virtual Result<int64_t> freeBytes() = 0;
  /// What the driver and the libraries will take of that, for prepared steps of so many launches.
  virtual int64_t overheadBytes(int64_t /*launches*/) const { return 0; }
  /// True if prepared commands hold copies of their sizes, so that a step must be padded to a
  /// bucket. Otherwise they borrow the commands, which may be rebound between launches.
  virtual bool needsFixedSizes() const = 0;

  /// Uninitialised. On the CPU, pages cost nothing until they are touched.
  virtual Result<std::unique_ptr<Allocation>> allocate(int64_t bytes) = 0;
  /// Host memory for queued copies. Its address is a host pointer.
  virtual Result<std::unique_ptr<Allocation>> allocatePinned(int64_t bytes) = 0;
  /// Zeroed room for what the device cannot hold, or a refusal if the host lacks it: pinned memory,
  /// or for the CPU a file. The four transfers below and Copy commands take its addresses.
  virtual Result<std::unique_ptr<Allocation>> allocateStore(int64_t bytes) {
    return fail("{} has no store for {} bytes", name(), bytes);
  }
  /// Whether the host can read and write at this address directly.
  virtual bool isHostPointer(DeviceAddress) const { return false; }

  /// Queued. Host memory must stay as it is until a later fence has passed.
  virtual Status upload(DeviceAddress destination, const void *source, int64_t bytes) = 0;
  virtual Status download(void *destination, DeviceAddress source, int64_t bytes) = 0;
  virtual Status copy(DeviceAddress destination, DeviceAddress source, int64_t bytes) = 0;
  virtual Status zero(DeviceAddress destination, int64_t bytes) = 0;
  virtual Result<std::unique_ptr<Fence>> makeFence() = 0;
  virtual Status synchronize() = 0;

  /// Refuses code that this device cannot run. Launch::module indexes the latest list.
  virtual Status loadCode(std::span<const CodeModule> modules, std::string_view architecture) = 0;
  /// Loads what a dispatch on `stream` needs for `launch`, or refuses it. `prepare` would do that
  /// too, but only once a step reaches the launch.
  virtual Status loadLaunch(const Launch & /*launch*/, int32_t /*stream*/) { return {}; }
  /// The word for an Argument::Kind::Function.
  virtual Result<uint64_t> functionAddress(const std::string &name) = 0;
  /// Runs nothing. `commands` must outlive the result.
  virtual Result<std::unique_ptr<Executable>> prepare(std::span<const BoundCommand> commands) = 0;

  /// Measures how fast the device reads memory far larger than its caches, in bytes a second.
  virtual Result<double> measureReadBandwidth() = 0;
  /// The most FLOP/s in matmuls of `type`: a GPU's by its datasheet, the CPU's as measured now.
  virtual Result<double> peakFlops(DataType type) = 0;

  /// The ranks that this device's collectives reach.
  const Ranks &ranks() const { return ranks_; }
  /// Makes connections, and takes their memory, ahead of the first step. All ranks must call it.
  virtual Status connect(const ChannelUses & /*uses*/) { return {}; }
  /// Queued. The device may do nothing else until the other stage has done its part.
  virtual Status exchange(const StageExchange & /*buffers*/) {
    return fail("{} cannot reach another stage", name());
  }
  /// Of all the collectives launched so far.
  const Traffic &traffic() const { return traffic_; }

protected:
  Ranks ranks_;
  Traffic traffic_;
};

/// `threads` of 0 means LLMC_THREADS, or else this process's share of the cores that it may use.
/// With a `sibling`, it shares that CPU device's threads, and the two must take turns.
Result<std::unique_ptr<Device>> openCpuDevice(int threads = 0, const Ranks &ranks = {},
                                              const Device *sibling = nullptr);
/// Loads the CUDA driver and opens a GPU. The ranks of a host take its visible ones in order.
Result<std::unique_ptr<Device>> openCudaDevice(const Ranks &ranks = {});
/// 90 for sm_90; nothing if there is no driver or no GPU.
std::optional<int> cudaComputeCapability();

} // namespace llmc
