// Packs examples into micro-batches and runs the training programs on them. The host stays some
// micro-batches ahead of the device, and waits for it once a step.
// On a mesh, every rank is given all examples, runs its replica's, and gets the same results.
#pragma once

#include "kernels/abi/Training.h"
#include "runtime/executor/Executor.h"
#include "runtime/train/Dataset.h"

#include <array>

namespace llmc {

struct StepResult {
  double loss = 0;         ///< The mean over the step's targets, before its update.
  double gradientNorm = 0; ///< Before clipping. If it is not finite, nothing was updated.
  int64_t tokens = 0;      ///< Inputs, without padding.
  double modelFlops = 0;
  double seconds = 0;       ///< By the clock of rank 0.
  double updateSeconds = 0; ///< The part of `seconds` after the last backward pass.
};

class Stepper {
public:
  /// Borrows `executor`, which was loaded for training.
  static Result<std::unique_ptr<Stepper>> create(Executor &executor, float loraScale);
  Stepper(const Stepper &) = delete;
  Stepper &operator=(const Stepper &) = delete;
  ~Stepper();

  // Both take any number of examples from 1, each within the artifact's greatest length.
  Result<StepResult> step(std::span<const Example> examples, const OptimizerSettings &optimizer);
  /// The mean loss over all targets.
  Result<double> evaluate(std::span<const Example> examples);

private:
  /// Pinned memory, and a fence that passes once the device is done with it.
  struct Staging {
    std::unique_ptr<Allocation> memory;
    std::unique_ptr<Fence> done;
  };
  /// For the step arrays of one micro-batch.
  struct Stage : Staging {
    std::span<int32_t> tokens, positions, targets, tokensAfter, starts;
    std::span<float> lossWeights, logprobs;
    int64_t pendingTokens = 0; ///< Whose losses are not yet in `lossSum_`.
  };
  static constexpr size_t kStages = 3;

  explicit Stepper(Executor &executor) : executor_(executor), device_(executor.device()) {}
  Status allocate(Staging &staging, int64_t bytes);
  Status allocate(Stage &stage);

  /// Returns the number of targets.
  Result<int64_t> queuePasses(Phase phase, std::span<const Example> examples);
  Status queuePass(Phase phase, std::span<const Example> examples, float lossWeight);
  Status queueUpdate(const OptimizerSettings &optimizer);
  Status collect(Stage &stage);
  /// Waits for all passes, and returns this rank's term in the sum of all replicas' losses.
  Result<double> finishPasses();

  Executor &executor_;
  Device &device_;
  std::array<Stage, kStages> stages_;
  size_t nextStage_ = 0;
  Staging update_; ///< Holds OptimizerSettings.
  double lossSum_ = 0;
};

} // namespace llmc
