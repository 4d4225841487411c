#include "runtime/tune/Race.h"

#include "runtime/base/Stopwatch.h"
#include "runtime/checkpoint/Convert.h"
#include "runtime/device/Binding.h"

#include <cmath>

namespace llmc {
namespace {

constexpr int kTurns = 7, kLeastTurns = 2;
/// Of a routine in one graph: enough that starting the graph does not count.
constexpr int64_t kMostRuns = 256;

/// Runs of one routine, one after another.
class Lap {
public:
  /// Run number n takes copy `firstCopy + n` of the trial's operands.
  Status prepare(Device &device, const Routine &routine, const Trial &trial,
                 DispatchAddresses addresses, int64_t runs, int64_t firstCopy) {
    const Variant &variant = routine.select(trial.size.values.rows, trial.size.decoding);
    for (int64_t run = 0; run < runs; ++run) {
      addresses.operands = trial.operands[(firstCopy + run) % std::ssize(trial.operands)];
      LLMC_TRY(bindVariant(device, variant, addresses, trial.size.values, commands_));
    }
    LLMC_ASSIGN(executable_, device.prepare(commands_));
    return {};
  }

  Result<double> time(Device &device) {
    const Stopwatch watch;
    LLMC_TRY(executable_->launch());
    LLMC_TRY(device.synchronize());
    return watch.seconds();
  }

private:
  std::vector<BoundCommand> commands_;
  std::unique_ptr<Executable> executable_;
};

/// All of a small output, and evenly spaced runs of a large one, its two ends among them.
Result<std::vector<float>> sampleOutput(Device &device, const Trial &trial) {
  constexpr int64_t kRuns = 16, kRunElements = 1 << 18;
  const int64_t size = byteSize(trial.outputType), count = trial.outputElements;
  const int64_t runs = count > kRuns * kRunElements ? kRuns : 1;
  const int64_t length = runs > 1 ? kRunElements : count;
  std::string bytes(runs * length * size, 0);
  for (int64_t run = 0; run < runs; ++run)
    LLMC_TRY(device.download(&bytes[run * length * size],
                             trial.output + (count - length) * run / (kRuns - 1) * size,
                             length * size));
  LLMC_TRY(device.synchronize());
  std::vector<float> values(runs * length);
  convertFloats(trial.outputType, bytes.data(), DataType::F32, values.data(), std::ssize(values));
  return values;
}

/// Allows a few roundings of a value, or of one of typical size. A NaN agrees with nothing.
bool agree(const std::vector<float> &expected, const std::vector<float> &found, bool sixteenBits) {
  const double tolerance = sixteenBits ? 0x1p-6 : 0x1p-14;
  double squares = 0;
  for (const float value : expected)
    squares += value * value;
  const double typical = std::sqrt(squares / static_cast<double>(expected.size()));
  return std::ranges::equal(expected, found, [&](float left, float right) {
    return std::abs(left - right) <= tolerance * (typical + std::abs(left));
  });
}

} // namespace

Result<std::vector<std::optional<double>>> race(Device &device, std::span<const Routine> routines,
                                                const Trial &trial, double secondsEach) {
  DeviceArrays arrays(device);
  DispatchAddresses addresses;
  const int64_t counterBytes = std::ranges::max(routines, {}, &Routine::counterBytes).counterBytes;
  LLMC_ASSIGN(addresses.counters, arrays.integers(std::vector<int32_t>(counterBytes / 4 + 1)));
  LLMC_ASSIGN(
      addresses.scratch,
      arrays.uninitialised(std::ranges::max(routines, {}, &Routine::scratchBytes).scratchBytes));

  std::vector<std::optional<double>> best(routines.size());
  std::vector<float> expected;
  double usualSeconds = 0;
  for (size_t index = 0; index < routines.size(); ++index) {
    // Whatever is left unwritten is then NaN.
    LLMC_TRY(arrays.repeat(trial.output, trial.outputElements * byteSize(trial.outputType),
                           std::string(1 << 12, '\xff')));
    Lap once;
    LLMC_TRY(once.prepare(device, routines[index], trial, addresses, 1, 0));
    LLMC_TRY(once.time(device).status());
    LLMC_ASSIGN(const std::vector<float> found, sampleOutput(device, trial));
    if (index == 0)
      expected = found;
    if (agree(expected, found, trial.roundsToSixteenBits))
      best[index] = INFINITY;
    if (index == 0) {
      LLMC_ASSIGN(usualSeconds, once.time(device));
    }
  }

  const auto runs = static_cast<int64_t>(
      std::clamp<double>(secondsEach / kTurns / usualSeconds, 1, static_cast<double>(kMostRuns)));
  const int turns = usualSeconds * kTurns > secondsEach ? kLeastTurns : kTurns;
  // Turns spread any drift in the device's speed over all routines. Each lap takes up the copies
  // where the last one left off, so that none finds its weights in a cache.
  int64_t copy = 1;
  for (int turn = 0; turn < turns; ++turn)
    for (size_t index = 0; index < routines.size(); ++index, copy += runs) {
      if (!best[index])
        continue;
      Lap lap;
      LLMC_TRY(lap.prepare(device, routines[index], trial, addresses, runs, copy));
      // A graph's first launch also uploads it.
      if (device.needsFixedSizes() && runs > 1)
        LLMC_TRY(lap.time(device).status());
      LLMC_ASSIGN(const double seconds, lap.time(device));
      best[index] = std::min(*best[index], seconds / static_cast<double>(runs));
    }
  return best;
}

} // namespace llmc
