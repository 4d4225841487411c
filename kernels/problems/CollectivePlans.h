// Collectives as routines: the call, with the kernels that arrange its parts before and after.
#pragma once

#include "kernels/abi/Collective.h"
#include "kernels/problems/KernelLibrary.h"

#include <functional>

namespace llmc {

/// The input is [rows, width]. A scattering collective deals its elements out to the ranks in turn,
/// `scatterRun` at a time. A gathering one takes `gatherRun` elements from each rank in turn. An
/// all-to-all does the first and then the second.
struct CollectiveProblem {
  enum Operand { kInput, kOutput };
  CollectiveKind kind = CollectiveKind::AllReduce;
  AxisSet axes = 0;
  int64_t ranks = 1; ///< In one group.
  int64_t maxRows = 1, width = 0;
  int64_t scatterRun = 0, gatherRun = 0;
  DataType type = DataType::F32; ///< Of both operands.

  /// Of a row of the larger operand.
  int64_t wholeWidth() const { return width * (kind == CollectiveKind::AllGather ? ranks : 1); }
};

/// Sums OptimizerSettings::sumOfSquares, in its one operand, over a group.
struct SquareSumExchange {
  AxisSet axes = 0;
};

/// A copy between an operand, which has the ranks' runs in turns, and their parts one by one.
struct Interleaving {
  Argument source, destination;
  Argument turns;
  int64_t ranks = 1, runBytes = 0, rowBytes = 0;
  bool separates = false; ///< Whether the source is the operand.
};

/// `interleave` gives the target's kernel for such a copy.
Routine planCollective(const CollectiveProblem &problem,
                       const std::function<Launch(const Interleaving &)> &interleave);
Routine planCollective(const SquareSumExchange &problem);

} // namespace llmc
