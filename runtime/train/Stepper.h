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
  double loss = 0; ///< The mean over the step's targets, before its update, plus any balance loss.
  double gradientNorm = 0; ///< Before clipping. If it is not finite, nothing was updated.
  int64_t tokens = 0;      ///< Inputs, without padding.
  double modelFlops = 0;
  double seconds = 0;       ///< By the clock of rank 0.
  double updateSeconds = 0; ///< The part of `seconds` after the last backward pass.
};

/// The last two apply as far as the artifact has them.
struct StepperOptions {
  float loraScale = 1;
  std::optional<uint64_t> dropoutSeed = 0; ///< Nothing turns dropout off.
  bool balances = true;                    ///< Adds the experts' load-balancing loss.
};

class Stepper {
public:
  /// Borrows `executor`, which was loaded for training.
  static Result<std::unique_ptr<Stepper>> create(Executor &executor, const StepperOptions &options);
  Stepper(const Stepper &) = delete;
  Stepper &operator=(const Stepper &) = delete;
  ~Stepper();

  // Both take any number of examples from 1, each within the artifact's greatest length.
  /// Its dropout depends on `number`, and on each example's place.
  Result<StepResult> step(int64_t number, std::span<const Example> examples,
                          const OptimizerSettings &optimizer);
  /// The mean loss over all targets, without dropout.
  Result<double> evaluate(std::span<const Example> examples);

private:
  /// Pinned memory, and a fence that passes once the device is done with it.
  struct Staging {
    std::unique_ptr<Allocation> memory;
    std::unique_ptr<Fence> done;
  };
  /// For the step arrays of one micro-batch.
  struct PassArrays : Staging {
    std::span<int32_t> tokens, positions, targets, tokensAfter, noiseKeys, starts;
    std::span<float> lossWeights, logprobs, tokenShares, routerSums, otherRouterSums;
    bool isQueued = false;
    int64_t pendingTokens = 0; ///< Whose losses are not yet in `lossSum_`.
  };
  static constexpr size_t kRingSize = 3;

  /// What all passes over some examples share.
  struct Totals {
    int64_t targets = 0, tokens = 0;
  };

  Stepper(Executor &executor, const StepperOptions &options);
  Status allocate(Staging &staging, int64_t bytes);
  Status allocate(PassArrays &arrays);

  int64_t tokensOf(const Example &example) const;
  StepSizes sizesOf(std::span<const Example> examples) const;
  /// Returns the number of targets.
  Result<int64_t> queuePasses(Phase phase, std::span<const Example> examples);
  /// Returns the number of tokens.
  int32_t pack(std::span<const Example> examples, const Totals &totals, PassArrays &arrays) const;
  Status queuePass(Phase phase, std::span<const Example> examples, const Totals &totals,
                   std::span<const float> otherRouterSums);
  Status queueUpdate(const OptimizerSettings &optimizer);
  Status collect(PassArrays &arrays);
  Status finishPasses();
  /// This rank's term in the loss of the finished passes, which it forgets.
  double takeLoss(int64_t targets);

  Executor &executor_;
  Device &device_;
  StepperOptions options_;
  std::array<PassArrays, kRingSize> ring_;
  size_t nextInRing_ = 0;
  Staging update_; ///< Holds OptimizerSettings.
  double lossSum_ = 0;
  std::vector<std::vector<float>> routerSums_; ///< Of each finished pass.
};

} // namespace llmc
