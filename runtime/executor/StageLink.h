// Hands a program's values to the neighbouring stages, and takes theirs.
#pragma once

#include "runtime/executor/ModelMemory.h"

namespace llmc {

/// In a train step two neighbours send to each other at the same time, and a send may wait for its
/// receiver. So a pass holds back what it sends, to go out together with what the next one
/// receives.
class StageLink {
public:
  /// Borrows both.
  StageLink(const ModelMemory &memory, Device &device) : memory_(memory), device_(device) {}

  /// These two come before and after each run of a program.
  Status receive(const Program &program, const StepSizes &sizes, int64_t pass);
  Status send(const Program &program, const StepSizes &sizes, int64_t pass);

private:
  std::vector<std::span<std::byte>> locate(const std::vector<Transfer> &transfers,
                                           const StepSizes &sizes, int64_t pass) const;
  Status flush();

  const ModelMemory &memory_;
  Device &device_;
  StageExchange pending_;
};

} // namespace llmc
