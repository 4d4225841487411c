#include "test/support/SampleArtifact.h"

namespace llmc::test {
namespace {

using Space = BufferRef::Space;

BufferRef step(StepRole role) {
  return {Space::Step, Artifact{.stepArrays = requiredStepArrays()}.findStepArray(role)};
}

Launch launch(std::string name, std::vector<Argument> arguments) {
  return {.name = std::move(name),
          .module = 0,
          .grid = {Extent::of(Symbol::Rows, 1, 2)},
          .threads = 32,
          .arguments = std::move(arguments)};
}

std::vector<Routine> routines() {
  const Argument rows = Argument::size(Extent::of(Symbol::Rows));
  const std::vector<Argument> arguments = {
      Argument::operand(0),
      Argument::operand(1),
      Argument::operand(2),
      Argument::scratch(64),
      Argument::counters(8),
      Argument::bits(-7),
      rows,
      Argument::size({{{Symbol::Context, 1, 16}, {Symbol::Sequences, 100}}, 302})};
  Launch tiny = launch("tiny", arguments);
  tiny.dependent = tiny.persistent = true;
  tiny.sharedBytes = 1024;
  return {{"embed",
           {{.launches = {launch("gather", {Argument::operand(0), Argument::operand(1), rows})}}}},
          {.name = "matmul",
           .variants = {{2, true, {tiny}},
                        {8, false, {launch("narrow", arguments)}},
                        {.launches = {launch("wide", arguments), launch("finish", {rows})}}},
           .scratchBytes = 256,
           .counterBytes = 16},
          {"pick", {{.launches = {launch("argmax", {Argument::operand(0), rows})}}}}};
}

Program program(Phase phase, int layers) {
  const bool decoding = phase == Phase::Decode;
  Program program{.phase = phase,
                  .tokenBuckets =
                      decoding ? std::vector<int64_t>{1, 2, 4} : std::vector<int64_t>{8, 32},
                  .sequenceBuckets = {1, 2, 4},
                  .contextBuckets = {16, 32, 40},
                  .arenaBytes = decoding ? 1024 : 4096};
  if (!decoding)
    program.pickBuckets = {1, 2, 4, 6};
  program.commands.push_back(
      {.routine = 0, .operands = {step(StepRole::Tokens), {Space::Weight, 0}}, .scope = "embed"});
  for (int layer = 0; layer < layers; ++layer)
    program.commands.push_back(
        {.routine = 1,
         .operands = {{Space::Arena, 256}, {Space::Weight, 1}, {Space::State, layer % 2}},
         .scope = fmt::format("layers.{}.mlp", layer)});
  program.commands.push_back({.routine = 2,
                              .rows = RowKind::Picks,
                              .operands = {step(StepRole::Picked)},
                              .scope = "head"});
  return program;
}

} // namespace

Weight wholeWeight(std::string tensor, std::vector<int64_t> shape, DataType type) {
  const int64_t rows = shape.size() == 1 ? 1 : shape.front(), columns = shape.back();
  return {type,
          rows,
          columns,
          {{.tensor = std::move(tensor), .storedShape = std::move(shape), .rowsPerGroup = rows}}};
}

Artifact sampleArtifact(int layers) {
  std::vector<StepArrayEntry> stepArrays = requiredStepArrays();
  stepArrays.insert(stepArrays.end(), {{StepRole::BlockTable}, {StepRole::CacheIndices}});
  return {
      .modelName = "sample",
      .target = Target::Cuda,
      .architecture = "sm_90",
      .dataType = DataType::BF16,
      .vocabulary = 33,
      .maxBatch = 4,
      .maxSequenceLength = 40,
      .parameters = 1234567,
      .streamedWeightBytes = 16,
      .checkpoint = {"weights", "/nowhere/weights", "model.", {"inv_freq"}, {{"table", "head"}}},
      .weights = {wholeWeight("table", {10, 4}, DataType::BF16), wholeWeight("gain", {4})},
      .stateGroups = {{StateKind::Paged}},
      .states = {{0, DataType::BF16, 512}, {0, DataType::BF16, 1024}},
      .stepArrays = stepArrays,
      .modules = {{std::string("\177ELF\0\1 a cubin", 14), ".version 8.0"}},
      .routines = routines(),
      .programs = {program(Phase::Prefill, layers), program(Phase::Decode, layers)},
      .fusions = {{"swiglu", "layers.*.mlp", true, "gate, up and SiLU"},
                  {"rope", "layers.*.attention", false, "the switch is off"}}};
}

Artifact sampleTrainingArtifact(TrainingKind kind) {
  const bool lora = kind == TrainingKind::Lora;
  Artifact artifact = sampleArtifact();
  artifact.training = {kind, lora ? 10 : 0, {"table"}, true, 600, 48};
  artifact.weights.push_back(wholeWeight(lora ? "lora_A" : "table", {10, 4}, DataType::BF16));
  artifact.weights.back().role = lora ? WeightRole::Adapter : WeightRole::Trained;
  for (const Phase phase : {Phase::Train, Phase::Evaluate})
    artifact.programs.push_back(
        {.phase = phase,
         .tokenBuckets = {40, 160},
         .sequenceBuckets = {1, 4},
         .contextBuckets = {40},
         .arenaBytes = 8192,
         .commands = {{.operands = {{Space::Weight, 1}, {Space::Weight, 2}}}}});
  const Command update{.rows = RowKind::One,
                       .operands = {{Space::Gradient, 2},
                                    {Space::Master, 2},
                                    {Space::FirstMoment, 2},
                                    {Space::SecondMoment, 2}}};
  artifact.programs.push_back({Phase::Update, {1}, {1}, {1}, 0, 0, {update}});
  return artifact;
}

} // namespace llmc::test
