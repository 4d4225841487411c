// The model FLOPs of an artifact's steps, as `llmc flops` counts them by default: matmuls,
// with attention's exact unmasked pairs, and without padding or recomputation.
#pragma once

#include "runtime/artifact/Artifact.h"

namespace llmc {

// Both are for one sequence of `length` tokens.
double prefillFlops(const Artifact &artifact, int64_t length);
double trainingFlops(const Artifact &artifact, int64_t length);

} // namespace llmc
