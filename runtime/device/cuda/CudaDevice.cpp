// The Device interface on the CUDA driver API.
#include "runtime/collectives/World.h"
#include "runtime/device/Device.h"
#include "runtime/device/cuda/Bandwidth.h"
#include "runtime/device/cuda/Graph.h"
#include "runtime/device/cuda/PinnedStore.h"
#include "runtime/report/Datasheet.h"

#include <cstring>

namespace llmc {
namespace cuda {
namespace {

/// Allowances, which the tests named CudaMemory hold a GPU to. cuBLASLt loads a kernel when it
/// first picks it, and a graph keeps its launches in device memory.
constexpr int64_t kLibraryCodeBytes = 256 << 20, kGraphNodeBytes = 8 << 10;

class Memory final : public Allocation {
public:
  explicit Memory(Owned<void *> memory) : memory_(std::move(memory)) {}
  DeviceAddress address() const override { return reinterpret_cast<DeviceAddress>(memory_.get()); }

private:
  Owned<void *> memory_;
};

class EventFence final : public Fence {
public:
  EventFence(const Gpu &gpu, Owned<CUevent> event) : gpu_(gpu), event_(std::move(event)) {}

  Status record() override {
    return gpu_.check(gpu_.api()->cuEventRecord(event_.get(), gpu_.queue()), "recording a fence");
  }
  Status wait() override {
    return gpu_.check(waitForStep([&] { return gpu_.api()->cuEventSynchronize(event_.get()); }),
                      "running on the GPU");
  }

private:
  const Gpu &gpu_;
  Owned<CUevent> event_;
};

class CudaDevice final : public Device {
public:
  CudaDevice(std::unique_ptr<Gpu> gpu, const Ranks &ranks)
      : gpu_(std::move(gpu)), launchers_(*gpu_, ranks_, traffic_) {
    ranks_ = ranks;
  }
  ~CudaDevice() override { gpu_->api()->cuStreamSynchronize(gpu_->queue()); }

  std::string name() const override { return gpu_->name(); }
  Result<int64_t> freeBytes() override { return gpu_->freeBytes(); }
  int64_t overheadBytes(int64_t launches) const override {
    return kLibraryCodeBytes + launches * kGraphNodeBytes;
  }
  bool needsFixedSizes() const override { return true; }

  Result<std::unique_ptr<Allocation>> allocate(int64_t bytes) override {
    LLMC_ASSIGN(Owned<void *> memory, gpu_->allocate(bytes));
    return std::make_unique<Memory>(std::move(memory));
  }
  Result<std::unique_ptr<Allocation>> allocatePinned(int64_t bytes) override {
    LLMC_ASSIGN(Owned<void *> memory, gpu_->allocatePinned(bytes));
    return std::make_unique<Memory>(std::move(memory));
  }
  Result<std::unique_ptr<Allocation>> allocateStore(int64_t bytes) override {
    LLMC_ASSIGN(auto store, createPinnedStore(*gpu_, bytes, ranks_));
    store_ = {store->address(), store->address() + bytes};
    return store;
  }
  bool isHostPointer(DeviceAddress address) const override {
    return address >= store_.first && address < store_.second;
  }

  Status upload(DeviceAddress destination, const void *source, int64_t bytes) override {
    if (isHostPointer(destination))
      return inTurn([&] { std::memcpy(reinterpret_cast<void *>(destination), source, bytes); });
    return queue(gpu_->api()->cuMemcpyHtoDAsync, destination, source, bytes, "copying to the GPU");
  }
  Status download(void *destination, DeviceAddress source, int64_t bytes) override {
    if (isHostPointer(source))
      return inTurn([&] { std::memcpy(destination, reinterpret_cast<void *>(source), bytes); });
    return queue(gpu_->api()->cuMemcpyDtoHAsync, destination, source, bytes,
                 "copying from the GPU");
  }
  Status copy(DeviceAddress destination, DeviceAddress source, int64_t bytes) override {
    return queue(gpu_->api()->cuMemcpyAsync, destination, source, bytes, "copying on the GPU");
  }
  Status zero(DeviceAddress destination, int64_t bytes) override {
    if (isHostPointer(destination))
      return inTurn([&] { std::memset(reinterpret_cast<void *>(destination), 0, bytes); });
    return queue(gpu_->api()->cuMemsetD8Async, destination, 0, bytes, "clearing GPU memory");
  }

  Result<std::unique_ptr<Fence>> makeFence() override {
    LLMC_ASSIGN(Owned<CUevent> event, gpu_->makeEvent());
    return std::make_unique<EventFence>(*gpu_, std::move(event));
  }
  Status synchronize() override { return gpu_->synchronize(); }

  Status loadCode(std::span<const CodeModule> modules, std::string_view architecture) override {
    return launchers_.kernels.load(modules, architecture);
  }
  Status loadLaunch(const Launch &launch, int32_t stream) override {
    return isCollective(launch) ? Status() : launchers_.ready(launch, stream);
  }
  Result<uint64_t> functionAddress(const std::string &name) override {
    return fail("the address of {} is wanted, but only CPU code has function addresses", name);
  }
  Result<std::unique_ptr<Executable>> prepare(std::span<const BoundCommand> commands) override {
    return captureGraph(*gpu_, launchers_, commands);
  }

  Status connect(const ChannelUses &uses) override {
    for (const auto &[channel, kinds] : uses)
      for (const CollectiveKind kind : kinds)
        LLMC_TRY(launchers_.nccl.ready(channel, kind));
    return {};
  }

  Status exchange(const StageExchange &buffers) override {
    traffic_.add(buffers, ranks_.mesh());
    return launchers_.nccl.exchange(buffers);
  }

  Result<double> measureReadBandwidth() override { return cuda::measureReadBandwidth(*gpu_); }

  Result<double> peakFlops(DataType type) override {
    if (const Datasheet *sheet = datasheetOfProduct(name()))
      return sheet->roofline(type == DataType::F32).flopsPerSecond;
    return fail("llmc has no datasheet for {}", name());
  }

private:
  /// Does work on the store once the queue has come to it.
  template <typename Work>
  Status inTurn(Work work) {
    LLMC_TRY(synchronize());
    work();
    return {};
  }

  template <typename Call, typename Destination, typename Source>
  Status queue(Call call, Destination destination, Source source, int64_t bytes,
               std::string_view action) {
    if (bytes == 0)
      return {};
    return gpu_->check(call(destination, source, bytes, gpu_->queue()), action);
  }

  std::unique_ptr<Gpu> gpu_;
  Launchers launchers_;
  std::pair<DeviceAddress, DeviceAddress> store_; ///< The start and end of the latest.
};

} // namespace
} // namespace cuda

Result<std::unique_ptr<Device>> openCudaDevice(const Ranks &ranks) {
  LLMC_ASSIGN(const int ordinal, cuda::chooseGpu(ranks));
  LLMC_ASSIGN(auto gpu, cuda::Gpu::open(ordinal));
  return std::make_unique<cuda::CudaDevice>(std::move(gpu), ranks);
}

std::optional<int> cudaComputeCapability() {
  const Result<const cuda::Driver *> driver = cuda::Driver::load();
  if (!driver.ok())
    return std::nullopt;
  const Result<int> capability = (*driver)->computeCapability();
  return capability.ok() ? std::optional(*capability) : std::nullopt;
}

} // namespace llmc
