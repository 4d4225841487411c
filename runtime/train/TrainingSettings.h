// All that decides a run's losses, besides the model and the data.
#pragma once

#include "kernels/abi/Training.h"
#include "runtime/artifact/Artifact.h"

namespace llmc {

enum class Schedule : uint8_t { Constant, Cosine, Linear };

inline constexpr std::array<std::string_view, 3> kScheduleNames = {"constant", "cosine", "linear"};

struct TrainingSettings {
  int64_t steps = 0; ///< 0 is as many as `epochs` take.
  int64_t epochs = 1;
  int64_t batch = 0; ///< Sequences in a step, over all replicas; 0 gives each its greatest batch.
  std::optional<double> learningRate; ///< The peak. The default depends on the kind of training.
  Schedule schedule = Schedule::Constant;
  int64_t warmupSteps = 0;
  double weightDecay = 0.01;
  double maxGradientNorm = 1; ///< 0 is off.
  bool shuffle = true;
  uint64_t seed = 0;
  double evalFraction = 0;
  std::optional<double> loraAlpha; ///< By default the starting adapter's, or twice the rank.
  bool dropout = true;
  bool newData = false; ///< A resumed run may have other rows than its save had.

  /// Refuses a value outside its range, naming its flag.
  Status check() const;
  /// Fills in steps, batch and the learning rate for `examples` to train on.
  TrainingSettings resolved(const Artifact &artifact, int64_t examples) const;

  /// Of resolved settings, for `step` from 1, with PyTorch's betas and epsilon. The rate follows
  /// transformers' schedules, so the first step of a warm-up has the rate 0.
  OptimizerSettings optimizerAt(int64_t step) const;
};

} // namespace llmc
