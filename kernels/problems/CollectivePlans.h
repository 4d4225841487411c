// Collectives as routines: the call, with the kernels that arrange its parts before and after.
#pragma once

#include "kernels/abi/Collective.h"
#include "kernels/problems/KernelLibrary.h"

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
};

/// Sums OptimizerSettings::sumOfSquares, in its one operand, over a group.
struct SquareSumExchange {
  AxisSet axes = 0;
};

/// `computeCapability` is 0 for the CPU.
RoutinePlan planCollective(const CollectiveProblem &problem, int computeCapability);
RoutinePlan planCollective(const SquareSumExchange &problem);

} // namespace llmc
