#include "runtime/artifact/Checks.h"
#include "runtime/artifact/Limits.h"

namespace llmc {
namespace {

Status checkModel(const Artifact &artifact) {
  LLMC_TRY(checkEnum("the target", artifact.target, Target::Cuda));
  LLMC_TRY(checkEnum("the data type", artifact.dataType, DataType::F16));
  LLMC_TRY(checkRange("the vocabulary", artifact.vocabulary, 1, limits::kVocabulary));
  LLMC_TRY(checkRange("the greatest batch", artifact.maxBatch, 1, limits::kBatch));
  LLMC_TRY(checkRange("the greatest length", artifact.maxSequenceLength, 1, limits::kLength));
  LLMC_TRY(checkRange("the parameter count", artifact.parameters, 0, kUnbounded));
  return checkRange("the streamed size", artifact.streamedWeightBytes, 0, limits::kBytes);
}

Status checkStates(const Artifact &artifact) {
  LLMC_TRY(checkRange("the number of kinds of state", std::ssize(artifact.stateGroups), 0,
                      limits::kStateGroups));
  LLMC_TRY(checkEach("state group", artifact.stateGroups, [](const StateGroup &group) {
    LLMC_TRY(checkEnum("the kind", group.kind, StateKind::PerSequence));
    const bool slides = group.kind == StateKind::Windowed;
    return checkRange("the window", group.window, slides ? 1 : 0, slides ? limits::kLength : 0);
  }));
  int64_t total = 0;
  return checkEach("state", artifact.states, [&](const StateBuffer &state) {
    LLMC_TRY(checkIndex("group", state.group, artifact.stateGroups));
    if (state.type != DataType::I8 && state.type != DataType::F8)
      LLMC_TRY(checkEnum("the data type", state.type, DataType::F16));
    LLMC_TRY(checkRange("the page size", state.pageBytes, 1, limits::kCachePageBytes - total));
    total += state.pageBytes;
    return Status();
  });
}

Status checkStepArrays(const Artifact &artifact) {
  LLMC_TRY(checkRange("the size of the sampler's settings", artifact.samplingSettingsBytes,
                      offsetof(SamplingSettings, bans), sizeof(SamplingSettings)));
  LLMC_TRY(checkEach("step array", artifact.stepArrays, [&](const StepArrayEntry &array) {
    LLMC_TRY(isByStateGroup(array.role) ? checkIndex("group", array.group, artifact.stateGroups)
                                        : checkRange("the group", array.group, 0, 0));
    const bool isFirst =
        &artifact.stepArrays[artifact.findStepArray(array.role, array.group)] == &array;
    return isFirst ? Status() : fail("an earlier one is the same");
  }));
  for (const StepArrayEntry &array : requiredStepArrays())
    if (artifact.findStepArray(array.role) < 0)
      return fail("it has no step array {}", nameOf(array.role));
  return {};
}

Status checkTraining(const Artifact &artifact) {
  const Training &training = artifact.training;
  LLMC_TRY(checkEnum("the kind of training", training.kind, TrainingKind::Lora));
  const bool trains = training.kind != TrainingKind::None,
             lora = training.kind == TrainingKind::Lora;
  LLMC_TRY(checkRange("the LoRA rank", training.loraRank, lora ? 1 : 0, limits::kWeightColumns));
  const bool balances = artifact.findStepArray(StepRole::RouterSums) >= 0;
  LLMC_TRY(checkRange("the number of balanced experts", training.balancedExperts, balances ? 1 : 0,
                      balances ? limits::kWeightColumns : 0));
  for (const int64_t flops : {training.modelFlopsPerToken, training.attentionFlopsPerPair})
    LLMC_TRY(checkRange("a train step's FLOP count", flops, 0, kUnbounded));

  for (const Phase phase : {Phase::Train, Phase::Evaluate, Phase::Update}) {
    const Program *program = artifact.program(phase);
    if ((program != nullptr) != trains)
      return fail("its kind of training calls for {} {} program", trains ? "the" : "no",
                  nameOf(phase));
    // A sequence is never split between steps.
    if (program && phase != Phase::Update)
      LLMC_TRY(checkRange("a train step's greatest token count", program->maxTokens(),
                          artifact.maxSequenceLength, limits::kLength));
  }
  return checkEach("weight", artifact.weights, [&](const Weight &weight) {
    const WeightRole learning = lora ? WeightRole::Adapter : WeightRole::Trained;
    if (weight.role != WeightRole::Frozen && (!trains || weight.role != learning))
      return fail("its role does not suit the kind of training");
    return Status();
  });
}

Status checkCosts(const Artifact &artifact) {
  const size_t count = artifact.routineCosts.size();
  if (count != 0 && count != artifact.routines.size())
    return fail("it has {} costs for {} routines", count, artifact.routines.size());
  return checkEach("cost", artifact.routineCosts, [](const RoutineCost &cost) {
    for (const int64_t amount :
         {cost.flopsPerRow, cost.flopsPerPair, cost.window, cost.fixedBytes, cost.bytesPerRow,
          cost.bytesPerPosition, cost.bytesPerSequence, cost.bytesPerExpert, cost.experts})
      LLMC_TRY(checkRange("a count", amount, 0, kUnbounded));
    return checkRange("the number of a row's experts", cost.expertsPerRow, 0, cost.experts);
  });
}

Status checkCollectives(const Artifact &artifact) {
  return checkEach("collective", artifact.collectives, [&](const CollectiveNote &note) {
    LLMC_TRY(checkIndex("routine", note.routine, artifact.routines));
    LLMC_TRY(checkEnum("the kind", note.kind, CollectiveKind::AllToAll));
    LLMC_TRY(checkAxes(note.axes, artifact.mesh));
    return checkRange("the size", note.bytesPerRow, 0, limits::kBytes);
  });
}

} // namespace

Status validateArtifact(const Artifact &artifact) {
  LLMC_TRY(checkModel(artifact));
  LLMC_TRY(checkStates(artifact));
  LLMC_TRY(checkStepArrays(artifact));
  LLMC_TRY(checkWeights(artifact.weights, artifact.mesh));
  LLMC_TRY(checkRoutines(artifact));
  LLMC_TRY(checkPrograms(artifact));
  LLMC_TRY(checkPlacement(artifact));
  LLMC_TRY(checkCosts(artifact));
  LLMC_TRY(checkEach("tunable problem", artifact.tunableProblems, [](const TunableProblem &each) {
    return checkRange("the row count", each.maxRows, 1, limits::kLength);
  }));
  LLMC_TRY(checkCollectives(artifact));
  return checkTraining(artifact);
}

} // namespace llmc
