// Runs an artifact's programs. It knows lists of commands and no ops.
#pragma once

#include "runtime/device/Device.h"

#include <functional>

namespace llmc {

/// Hears of each step, with the seconds that each command of its program took.
using CommandTimer = std::function<void(Phase, const StepSizes &, std::span<const double>)>;

/// A model that is loaded and ready to step.
class Executor {
public:
  virtual ~Executor() = default;

  /// With this rank's stage alone.
  virtual const Artifact &artifact() const = 0;
  virtual Device &device() = 0;
  const Ranks &ranks() { return device().ranks(); }
  /// Holds the tokenizer and generation_config.json. Empty if there is no checkpoint.
  virtual const std::filesystem::path &checkpointFolder() const = 0;

  /// Of any buffer that the loaded programs can reach. When training, gradients, moments and
  /// adapters start out zero, and masters hold the checkpoint's values unrounded.
  /// An offloaded array's address is in the store, which the device's transfers also reach.
  virtual DeviceAddress address(const BufferRef &buffer) const = 0;
  /// Step arrays lie in one block, in the order of their roles, and start out zero. The artifact
  /// must have this one.
  DeviceAddress stepArray(StepRole role, int32_t group = 0) const {
    return address({BufferRef::Space::Step, artifact().findStepArray(role, group)});
  }
  /// Must come between a step and any reading or writing of weights or optimizer state. It finishes
  /// an update that was left to the next step, which will then see whatever is written.
  virtual Status settle() { return {}; }

  /// By state group.
  virtual std::vector<PoolSize> pools() const = 0;

  /// The sizes at which a step of `live` sizes runs: its bucket, or `live` itself on a device that
  /// needs no fixed sizes. The caller pads the step arrays to them.
  virtual StepSizes paddedSizes(Phase phase, const StepSizes &live) const = 0;
  /// Queues one step. A bucket is prepared on its first use. Each run of Phase::Backward
  /// belongs to the earliest run of Phase::Train that has had none.
  virtual Status run(Phase phase, const StepSizes &padded) = 0;
  /// From now on, run() waits for each command in turn, which is slower. Null ends that.
  virtual void timeCommands(CommandTimer timer) = 0;
};

struct NamedAdapter {
  std::string name;
  std::filesystem::path folder;
};

struct LoadOptions {
  std::filesystem::path weights; ///< Replaces the folder that the artifact remembers.
  bool randomWeights = false;
  int threads = 0;
  /// Positions that the cache holds; 0 sizes it from free memory. It holds at least one sequence of
  /// the greatest length. What a full batch cannot use is for prefixes, as far as memory allows.
  int64_t cacheTokens = 0;
  std::function<void(const std::string &)> warn;
  std::function<void(int64_t loadedBytes, int64_t totalBytes)> progress;
  /// Loads what the training programs need, in place of what the serving ones do.
  bool training = false;
  /// A PEFT adapter for the requests that name none. It takes slot 0 if it fits there, and is else
  /// merged into the weights. Training LoRA factors leaves it to the caller.
  std::filesystem::path adapter;
  std::vector<NamedAdapter> namedAdapters; ///< For serving. They take the slots from 1 on.
  /// The device of another model of the same target, with which this one takes turns.
  const Device *sibling = nullptr;
  bool initMissing = false; ///< Tensors that the checkpoint lacks get starting values.
  uint64_t seed = 0;        ///< Of those.
};

Result<std::unique_ptr<Executor>> loadExecutor(const std::filesystem::path &artifactPath,
                                               const LoadOptions &options);

/// The same for a valid artifact in memory, on a device of its target. `artifactPath` is where the
/// artifact's relative path to its checkpoint starts from.
Result<std::unique_ptr<Executor>> loadExecutor(Artifact artifact, std::unique_ptr<Device> device,
                                               const std::filesystem::path &artifactPath,
                                               const LoadOptions &options);

} // namespace llmc
