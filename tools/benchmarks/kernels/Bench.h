// Times routines on the CPU device, as shares of the limits measured in the same run.
#pragma once

#include "kernels/cpu/Limits.h"
#include "runtime/device/Binding.h"
#include "runtime/device/cpu/ThreadPool.h"

#include <chrono>
#include <cstring>
#include <deque>
#include <functional>
#include <random>

namespace llmc {

inline constexpr int64_t kMebibyte = int64_t{1} << 20;

/// A benchmark has no use for going on after a failure.
inline void require(const Status &status) {
  if (status.ok())
    return;
  fmt::print(stderr, "error: {}\n", status.message());
  std::exit(1);
}

template <typename T>
T require(Result<T> result) {
  require(result.status());
  return *std::move(result);
}

struct Work {
  double bytes = 0, flops = 0;
};

class Bench {
protected:
  Bench() {
    fmaRate_ = cpu::measureFmaRate(*require(ThreadPool::start(0)));
    readRate_ = require(device_->measureReadBandwidth());
    fmt::print("{}: reads {:.1f} GB/s, {:.0f} GFLOP/s in f32\n", device_->name(), readRate_ / 1e9,
               fmaRate_ / 1e9);
  }

  /// Prints and returns the best time of the commands that `bindAll` binds afresh for each run.
  double time(std::string_view name, Work work, const std::function<void()> &bindAll) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point end = Clock::now() + std::chrono::milliseconds(200);
    std::chrono::duration<double> best = std::chrono::hours(1), total{};
    int runs = 0;
    for (; runs < 5 || Clock::now() < end; ++runs) {
      commands_.clear();
      bound_.clear();
      bindAll();
      const auto executable = require(device_->prepare(commands_));
      const Clock::time_point start = Clock::now();
      require(executable->launch());
      const std::chrono::duration<double> elapsed = Clock::now() - start;
      best = std::min(best, elapsed);
      total += elapsed;
    }
    const double seconds = best.count();
    fmt::print("{:<38}{:>9.1f} us (mean {:>9.1f})", name, seconds * 1e6,
               total.count() / runs * 1e6);
    if (work.bytes > 0)
      fmt::print("{:>7.1f} GB/s {:>3.0f}%{:>7.1f} GFLOP/s {:>3.0f}%", work.bytes / seconds / 1e9,
                 100 * work.bytes / seconds / readRate_, work.flops / seconds / 1e9,
                 100 * work.flops / seconds / fmaRate_);
    fmt::print("\n");
    return seconds;
  }

  void bind(const Routine &routine, const std::vector<DeviceAddress> &operands,
            SymbolValues sizes) {
    const Variant &variant = bound_.emplace_back(routine.select(sizes.rows, false));
    require(bindVariant(*device_, variant, {operands, scratch_}, sizes, commands_));
  }

  /// On huge pages, as weights are.
  DeviceAddress allocateHuge(int64_t bytes) {
    auto memory = require(HostMemory::map(bytes));
    memory->preferHugePages();
    return allocations_.emplace_back(std::move(memory))->address();
  }

  DeviceAddress allocate(int64_t bytes) {
    return allocations_.emplace_back(require(device_->allocate(bytes)))->address();
  }

  template <typename Element>
  DeviceAddress place(const std::vector<Element> &elements) {
    const int64_t bytes = elements.size() * sizeof(Element);
    const DeviceAddress address = allocate(bytes);
    std::memcpy(reinterpret_cast<void *>(address), elements.data(), bytes);
    return address;
  }

  static std::vector<float> normal(int64_t count, float deviation) {
    std::mt19937 random(count);
    std::normal_distribution<float> distribution(0, deviation);
    std::vector<float> values(count);
    std::generate(values.begin(), values.end(), [&] { return distribution(random); });
    return values;
  }

private:
  std::unique_ptr<Device> device_ = require(openCpuDevice());
  std::vector<std::unique_ptr<Allocation>> allocations_;
  std::deque<Variant> bound_; ///< The commands point into these.
  std::vector<BoundCommand> commands_;
  double readRate_ = 0, fmaRate_ = 0;
  DeviceAddress scratch_ = allocate(64 * kMebibyte);
};

} // namespace llmc
