#include "runtime/artifact/Artifact.h"

#include "kernels/abi/Step.h"
#include "kernels/abi/Training.h"
#include "runtime/artifact/TokenSets.h"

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

std::set<std::string> inputMajorTensors(const std::vector<Weight> &weights) {
  std::set<std::string> transposed, plain;
  for (const Weight &weight : weights)
    for (const WeightPiece &piece : weight.pieces)
      (piece.transposed ? transposed : plain).insert(piece.tensor);
  std::erase_if(transposed, [&](const std::string &tensor) { return plain.contains(tensor); });
  return transposed;
}

const Program *Artifact::program(Phase phase) const {
  const auto found = std::ranges::find(programs, phase, &Program::phase);
  return found == programs.end() ? nullptr : &*found;
}

void Artifact::keepStage(int64_t stage) {
  if (mesh.stages() == 1)
    return;
  std::erase_if(programs, [&](const Program &each) { return each.stage != stage; });
  std::vector<bool> used(states.size());
  for (const Program &each : programs)
    for (const Command &command : each.commands)
      for (const BufferRef &buffer : command.operands)
        if (buffer.space == BufferRef::Space::State)
          used[buffer.index] = true;
  for (size_t index = 0; index < states.size(); ++index)
    states[index].pageBytes *= used[index] ? 1 : 0;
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

int64_t Artifact::pagesPerBatchSlot() const { return pagesFor(maxSequenceLength); }

int64_t Artifact::biasesPerBatchSlot() const {
  return std::min(vocabulary, maxSequenceLength + kMaxLogitBiases);
}

StepSizes Artifact::largestStep(Use use) const {
  StepSizes most{maxBatch, maxBatch, maxSequenceLength, maxBatch};
  for (const Program &program : programs)
    if (useOf(program.phase) == use) {
      most.tokens = std::max(most.tokens, program.largestStep().tokens);
      most.picks = std::max(most.picks, program.largestStep().picks);
    }
  return most;
}

int64_t Artifact::findStepArray(StepRole role, int32_t group) const {
  const auto found = std::ranges::find(stepArrays, StepArrayEntry{role, group});
  return found == stepArrays.end() ? -1 : found - stepArrays.begin();
}

int64_t Artifact::stepArrayBytes(StepRole role, Use use) const {
  using enum StepRole;
  constexpr int64_t kWord = 4;
  const StepSizes most = largestStep(use);
  const TokenSets sets(*this);
  switch (role) {
  case Tokens:
  case Positions:
  case BatchSlots:
  case CacheIndices:
  case Targets:
  case Adapters:
  case TokensBefore:
  case PreviousPages:
  case Logprobs:
  case LossWeights:
  case TokensAfter:
  case NoiseKeys:
  case TokenShares:
    return most.tokens * kWord;
  case RouterSums:
  case OtherRouterSums:
    return 2 * training.balancedExperts * kWord;
  case Starts:
    return (maxBatch + 1) * kWord;
  case NextPages:
  case LastRows:
    return maxBatch * kWord;
  case LastTokens: // The sampler has one number for a pick's row of this and of SeenTokens.
    return sets.end * kWord;
  case PickRows:
  case Picked:
    return most.picks * kWord;
  case Settings:
    return most.picks * samplingSettingsStride();
  case Candidates:
    return most.picks * kMaxCandidates * int64_t{sizeof(Candidate)};
  case BlockTable:
    return maxBatch * pagesPerBatchSlot() * kWord;
  case SeenTokens:
    return (sets.end * sets.words + 2 * maxBatch * biasesPerBatchSlot()) * kWord;
  case LoraScale:
    return kWord;
  case Coordinates:
    return kMaxPrimeAxes * kWord;
  case Optimizer:
    return sizeof(OptimizerSettings);
  }
  return 0;
}

} // namespace llmc
