#include "runtime/device/cuda/PinnedStore.h"

#include "runtime/base/Quantities.h"
#include "runtime/device/cpu/HostResources.h"
#include "runtime/device/cpu/ThreadPool.h"

namespace llmc::cuda {
namespace {

class PinnedStore final : public Allocation {
public:
  PinnedStore(const Gpu &gpu, std::unique_ptr<HostMemory> memory)
      : gpu_(gpu), memory_(std::move(memory)) {}
  PinnedStore(const PinnedStore &) = delete;
  PinnedStore &operator=(const PinnedStore &) = delete;
  ~PinnedStore() override {
    gpu_.api()->cuStreamSynchronize(gpu_.queue());
    gpu_.api()->cuMemHostUnregister(memory_->data());
  }

  DeviceAddress address() const override { return memory_->address(); }

private:
  const Gpu &gpu_;
  std::unique_ptr<HostMemory> memory_;
};

} // namespace

Result<std::unique_ptr<Allocation>> createPinnedStore(const Gpu &gpu, int64_t bytes,
                                                      const Ranks &ranks) {
  LLMC_ASSIGN(const int64_t available, availableMemory());
  // A neighbour's store must not count against this rank both as needed and as taken.
  ranks.barrier(ranks.all());
  if (const int64_t needed = bytes * ranks.localCount(); needed > available)
    return fail("the offloaded model data needs {} bytes ({}) of host memory, but {} ({}) are "
                "free; a larger --device-memory keeps more of it on the GPU",
                needed, describeBytes(needed), available, describeBytes(available));

  // Left to itself, the driver would clear and pin tens of gigabytes on one core, in small pages.
  constexpr int64_t kPage = 4 << 10, kHugePage = 2 << 20;
  LLMC_ASSIGN(auto memory, HostMemory::map(roundUp(bytes, kPage)));
  memory->preferHugePages();
  LLMC_ASSIGN(const auto threads, ThreadPool::start(0));
  threads->split(ceilDiv(bytes, kHugePage), 1, [&](int64_t first, int64_t last) {
    for (int64_t at = first * kHugePage; at < std::min(last * kHugePage, bytes); at += kPage)
      memory->data()[at] = std::byte{0};
  });
  LLMC_TRY(gpu.check(gpu.api()->cuMemHostRegister(memory->data(), memory->bytes(), 0),
                     fmt::format("pinning {} bytes of host memory", bytes)));
  return std::make_unique<PinnedStore>(gpu, std::move(memory));
}

} // namespace llmc::cuda
