// What the host and the optimizer's kernels exchange. NVRTC reads this too, so it includes nothing.
#pragma once

namespace llmc {

/// Written by the host before each update, with `sumOfSquares` at 0, and read back after it.
struct OptimizerSettings {
  float learningRate;
  float beta1, beta2;
  float epsilon;
  float weightDecay;
  float maxGradientNorm;  ///< 0 is off.
  float firstCorrection;  ///< 1 - beta1^step.
  float secondCorrection; ///< 1 - beta2^step.
  double sumOfSquares;    ///< Over all gradients, before clipping.
};

/// The settings without the sum, which is the part that the host decides.
inline constexpr int kHostSettingsBytes = sizeof(OptimizerSettings) - sizeof(double);

} // namespace llmc
