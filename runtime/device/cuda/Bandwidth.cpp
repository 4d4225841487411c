#include "runtime/device/cuda/Bandwidth.h"

#include "runtime/base/Stopwatch.h"
#include "runtime/device/cuda/Kernels.h"

namespace llmc::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kBytesPerBlock = 16384;
constexpr int64_t kCacheMultiple = 64;
constexpr int kPassesPerSample = 8;
constexpr int kSamples = 4;

/// Each thread has four 16-byte loads in flight. All arguments are equal, so the store never
/// happens, but it keeps the loads alive.
constexpr char kReadPtx[] = R"(
.version 7.4
.target sm_80
.address_size 64

.visible .entry read_memory(.param .u64 memory) {
  .reg .pred %differs;
  .reg .b32 %block, %thread;
  .reg .b64 %address, %word<8>;

  ld.param.u64 %address, [memory];
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  mad.wide.u32 %address, %block, 16384, %address;
  mad.wide.u32 %address, %thread, 16, %address;
  ld.global.nc.L1::no_allocate.v2.b64 {%word0, %word1}, [%address];
  ld.global.nc.L1::no_allocate.v2.b64 {%word2, %word3}, [%address+4096];
  ld.global.nc.L1::no_allocate.v2.b64 {%word4, %word5}, [%address+8192];
  ld.global.nc.L1::no_allocate.v2.b64 {%word6, %word7}, [%address+12288];
  xor.b64 %word0, %word0, %word1;
  xor.b64 %word2, %word2, %word3;
  xor.b64 %word4, %word4, %word5;
  xor.b64 %word6, %word6, %word7;
  xor.b64 %word0, %word0, %word2;
  xor.b64 %word4, %word4, %word6;
  setp.ne.b64 %differs, %word0, %word4;
  @%differs st.global.b64 [%address], %word0;
  ret;
}
)";

} // namespace

Result<double> measureReadBandwidth(const Gpu &gpu) {
  LLMC_ASSIGN(const int cacheBytes, gpu.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE));
  LLMC_ASSIGN(const int64_t free, gpu.freeBytes());
  const int64_t blocks = std::min(kCacheMultiple * cacheBytes, free / 4 * 3) / kBytesPerBlock;
  const int64_t bytes = blocks * kBytesPerBlock;
  if (bytes < int64_t{4} * cacheBytes)
    return fail("measuring bandwidth needs far more than the cache's {} bytes, and {} are free",
                cacheBytes, free);

  Kernels kernels(gpu);
  const CodeModule code{.ptx = kReadPtx};
  const Launch launch{.name = "read_memory", .module = 0, .threads = kThreads};
  LLMC_TRY(kernels.load({&code, 1}, "sm_80"));
  LLMC_TRY(kernels.ready(launch));

  LLMC_ASSIGN(const Owned<void *> memory, gpu.allocate(bytes));
  const auto address = reinterpret_cast<CUdeviceptr>(memory.get());
  LLMC_TRY(gpu.check(gpu.api()->cuMemsetD8Async(address, 0x5a, bytes, gpu.queue()), "filling"));
  LLMC_TRY(gpu.synchronize());

  const BoundCommand pass{.launch = &launch, .grid = {blocks, 1, 1}, .arguments = {address}};
  double best = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    const Stopwatch watch;
    for (int index = 0; index < kPassesPerSample; ++index)
      LLMC_TRY(kernels.launch(pass, gpu.queue(), false));
    LLMC_TRY(gpu.synchronize());
    best = std::max(best, static_cast<double>(bytes * kPassesPerSample) / watch.seconds());
  }
  return best;
}

} // namespace llmc::cuda
