// A program with its copies, the optimizer's work and the events between them.
#pragma once

#include "compiler/Transforms/Placement/Plan.h"

namespace llmc::placement {

/// Streams 1 and 2 are left to collectives. A streamed update has a stream of its own because a
/// dependent launch reads its weights early: it must follow their writer by an event.
inline constexpr int32_t kComputeStream = 0, kLoadStream = 3, kWriteBackStream = 4, kHostStream = 5,
                         kUpdateStream = 6, kStreamCount = 7;

/// In one AdamW step.
inline constexpr int64_t kMostUpdatedElements = 1 << 29;

/// Where a run of arrays lies in the pool, from its arrival to its eviction.
struct Stay {
  int64_t offset = 0, bytes = 0;
};

struct Operand {
  static constexpr int32_t kInStore = -1, kOnDevice = -2;
  int32_t stay = kOnDevice; ///< Into Streams::stays, or one of the two above.
  int64_t offset = 0;       ///< From the start of the pool or the store.
  int64_t bytes = 0;
  bool written = false;
};

struct Step {
  enum class Kind : uint8_t {
    Work,      ///< Number `index` of the program, with an operand for each access.
    SquareSum, ///< Of the gradient of tensor `index`, into the pool's OptimizerSettings.
    AdamW,     ///< Over some of pack `index`, with an operand for each Array. On kHostStream, the
               ///< host runs it.
    Copy,      ///< From the first operand to the second.
    Clear,
    Record, ///< Event `index`.
    Wait,
  };
  Kind kind = Kind::Work;
  int32_t stream = kComputeStream;
  When when = When::Always;
  int32_t index = 0;
  std::vector<Operand> operands;
};

/// It starts and ends with nothing in the pool's chunks, and everything written back.
struct Streams {
  std::vector<Stay> stays;
  std::vector<Step> steps; ///< Right in this order on one stream, and in any that the events allow.
};

/// The train step also finishes the update before it, and sums the squares of its gradients.
Streams scheduleProgram(const Problem &problem, const Plan &plan, size_t program);
/// The update alone.
Streams scheduleSettling(const Plan &plan);

/// Orders every two steps that touch the same bytes, unless both only read them. Leaving out a step
/// whose condition fails leaves the others ordered.
void addEvents(Streams &streams);

/// For the first program, when it is the first pass after an update.
double predictSeconds(const Problem &problem, const Plan &plan, const Streams &streams);

} // namespace llmc::placement
