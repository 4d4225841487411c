// Puts the parts of a collective in order, before or after the call.
#pragma once

#include "kernels/cuda/Memory.cuh"

namespace llmc {

struct InterleaveShape {
  int ranks, threads;
  long long unitsPerRun;
  bool separates; ///< From [turns, ranks, run] to [ranks, turns, run]. Otherwise back.
};

struct InterleaveArguments {
  const void *input;
  void *output;
  long long turns;
};

/// Grid: any. A Unit is the widest type that divides a run.
template <typename Unit, InterleaveShape kShape>
LLMC_DEVICE void interleaveParts(const InterleaveArguments &arguments) {
  constexpr size_t kRun = kShape.unitsPerRun, kRanks = kShape.ranks;
  const auto *input = static_cast<const Unit *>(arguments.input);
  auto *output = static_cast<Unit *>(arguments.output);
  const size_t turns = arguments.turns, stride = size_t{gridDim.x} * kShape.threads;
  followEarlierKernels();

  for (size_t mixed = size_t{blockIdx.x} * kShape.threads + threadIdx.x;
       mixed < turns * kRanks * kRun; mixed += stride) {
    const size_t run = mixed / kRun;
    const size_t apart = (run % kRanks * turns + run / kRanks) * kRun + mixed % kRun;
    output[kShape.separates ? apart : mixed] = input[kShape.separates ? mixed : apart];
  }
}

} // namespace llmc
