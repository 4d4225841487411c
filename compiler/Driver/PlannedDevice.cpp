#include "compiler/Driver/PlannedDevice.h"

#include "compiler/Pipeline/Placement.h"

namespace llmc {
namespace {

/// A few cores for each rank, and MPI through shared memory.
constexpr Roofline kTypicalCpu{.flopsPerSecond = 200e9, .bytesPerSecond = 20e9};
constexpr cost::Interconnect kTypicalMpi{
    .bytesPerSecond = 5e9, .latency = 5e-6, .ranksPerHost = kMaxRanks};

cost::DeviceLimits datasheetLimits(std::string_view name, const CompileOptions &options) {
  return cost::limitsOf(*datasheetNamed(name), options.dataType == nameOf(DataType::F32));
}

cost::DeviceLimits withStated(cost::DeviceLimits limits, const StatedDevice &device) {
  const auto take = [](double &limit, double stated) { limit = stated > 0 ? stated : limit; };
  take(limits.roofline.flopsPerSecond, 1e12 * device.peakTeraflops);
  take(limits.roofline.bytesPerSecond, 1e9 * device.peakGigabytesPerSecond);
  take(limits.interconnect.bytesPerSecond, 1e9 * device.peerGigabytesPerSecond);
  take(limits.interconnect.latency, 1e-6 * device.peerMicroseconds);
  if (device.capacityBytes > 0)
    limits.memoryBytes = device.capacityBytes;
  return limits;
}

} // namespace

int64_t statedCapacity(const StatedDevice &device) {
  const Datasheet *sheet = datasheetNamed(device.name);
  return sheet && device.capacityBytes == 0 ? sheet->usableBytes() : device.capacityBytes;
}

cost::DeviceLimits limitsOf(const StatedDevice &device, const CompileOptions &options) {
  if (!device.name.empty())
    return withStated(datasheetLimits(device.name, options), device);
  if (device.peakTeraflops > 0 || device.peakGigabytesPerSecond > 0)
    return withStated({"as stated"}, device);
  return withStated(options.target.isCuda() ? datasheetLimits(kDefaultDevice, options)
                                            : cost::DeviceLimits{"cpu"},
                    device);
}

cost::DeviceLimits limitsForRanking(const StatedDevice &device, const CompileOptions &options) {
  cost::DeviceLimits known = limitsOf(device, options);
  if (!device.name.empty())
    return known;
  cost::DeviceLimits typical = options.target.isCuda()
                                   ? datasheetLimits(kDefaultDevice, options)
                                   : cost::DeviceLimits{"cpu", kTypicalCpu, 0, kTypicalMpi};
  typical.memoryBytes = known.memoryBytes;
  return withStated(typical, device);
}

Result<int64_t> capacityFor(const Planning &planning, const CompileOptions &options) {
  if (boundsAllMemory(options.placement))
    return options.placement.budgetBytes;
  if (const int64_t stated = statedCapacity(planning.device); stated > 0)
    return stated;
  LLMC_ASSIGN(const int64_t free, planning.freeBytes());
  // The rest is for kernels' scratch memory, which is planned later.
  return free / 10 * 9;
}

} // namespace llmc
