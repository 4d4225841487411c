#include "runtime/artifact/Artifact.h"

#include "kernels/abi/Step.h"
#include "kernels/abi/Training.h"

#include <functional>
#include <numeric>
#include <set>

namespace llmc {
namespace {

int64_t storedRows(const std::vector<int64_t> &shape) {
  const auto end = shape.empty() ? shape.end() : shape.end() - 1;
  return std::accumulate(shape.begin(), end, int64_t{1}, std::multiplies());
}

int64_t storedColumns(const std::vector<int64_t> &shape) {
  return shape.empty() ? 1 : shape.back();
}

} // namespace

int64_t WeightPiece::sourceRows() const {
  return transposed ? storedColumns(storedShape) : storedRows(storedShape);
}

int64_t WeightPiece::sourceColumns() const {
  return transposed ? storedRows(storedShape) : storedColumns(storedShape);
}

const Program *Artifact::program(Phase phase) const {
  const auto found = std::ranges::find(programs, phase, &Program::phase);
  return found == programs.end() ? nullptr : &*found;
}

int64_t Artifact::trainedParameters() const {
  int64_t count = 0;
  std::set<std::string_view> counted;
  for (const Weight &weight : weights)
    for (const WeightPiece &piece : weight.pieces)
      if (weight.role != WeightRole::Frozen && counted.insert(piece.tensor).second)
        count += piece.sourceRows() * piece.sourceColumns();
  return count;
}

RoutineCost Artifact::costOf(const Command &command) const {
  if (command.kind == Command::Kind::Copy || command.kind == Command::Kind::Clear)
    return {.fixedBytes = command.bytes};
  return command.runsRoutine() && !routineCosts.empty() ? routineCosts[command.routine]
                                                        : RoutineCost();
}

int64_t Artifact::pagesPerBatchSlot() const { return ceilDiv(maxSequenceLength, kPageSize); }

int64_t Artifact::stepBufferBytes(StepBuffer buffer, Use use) const {
  constexpr int64_t kWord = 4;
  int64_t tokens = maxBatch;
  for (const Program &program : programs)
    if (useOf(program.phase) == use)
      tokens = std::max(tokens, program.maxTokens());

  switch (buffer) {
  case StepBuffer::Tokens:
  case StepBuffer::Positions:
  case StepBuffer::BatchSlots:
  case StepBuffer::Slots:
  case StepBuffer::Targets:
  case StepBuffer::Logprobs:
  case StepBuffer::LossWeights:
    return tokens * kWord;
  case StepBuffer::Starts:
    return (maxBatch + 1) * kWord;
  case StepBuffer::LastRows:
  case StepBuffer::LastTokens:
  case StepBuffer::Picked:
    return maxBatch * kWord;
  case StepBuffer::Settings:
    return maxBatch * int64_t{sizeof(SamplingSettings)};
  case StepBuffer::BlockTable:
    return maxBatch * pagesPerBatchSlot() * kWord;
  case StepBuffer::SeenTokens:
    return 2 * maxBatch * ceilDiv(vocabulary, 32) * kWord;
  case StepBuffer::Candidates:
    return maxBatch * kMaxCandidates * int64_t{sizeof(Candidate)};
  case StepBuffer::LoraScale:
    return kWord;
  case StepBuffer::Coordinates:
    return kMaxPrimeAxes * sizeof(int32_t);
  case StepBuffer::Optimizer:
    return sizeof(OptimizerSettings);
  }
  return 0;
}

} // namespace llmc
