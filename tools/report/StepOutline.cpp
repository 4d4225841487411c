#include "tools/report/StepOutline.h"

#include "runtime/report/Scope.h"

namespace llmc {
namespace {

StepOutline::Entry entryFor(const Artifact &artifact, const Program &program,
                            const Command &command) {
  if (command.kind == Command::Kind::Copy || command.kind == Command::Kind::Clear)
    return {.name =
                fmt::format("{} {} bytes", command.kind == Command::Kind::Copy ? "copy" : "clear",
                            command.bytes)};
  if (!command.runsRoutine())
    return {.name = fmt::format("{} on stream {}",
                                command.kind == Command::Kind::Wait ? "wait" : "record",
                                command.stream)};
  const Routine &routine = artifact.routines[command.routine];
  const int64_t rows = program.largestStep().rows(command.rows);
  return {.name = routine.name + (command.kind == Command::Kind::HostTask ? " (host)" : ""),
          .kernels = kernelsOf(routine.select(rows, program.phase == Phase::Decode)),
          .routine = command.routine};
}

/// Equal layers need not be neighbours: some models alternate between two kinds.
std::vector<StepOutline::Group> foldEqualLayers(std::vector<StepOutline::Group> groups) {
  std::vector<StepOutline::Group> folded;
  for (StepOutline::Group &group : groups) {
    const auto twin = std::ranges::find_if(folded, [&](const StepOutline::Group &earlier) {
      return !earlier.layers.empty() && earlier.stem == group.stem &&
             earlier.entries == group.entries;
    });
    if (group.layers.empty() || twin == folded.end())
      folded.push_back(std::move(group));
    else
      twin->layers.push_back(group.layers.front());
  }
  return folded;
}

void appendProgram(const Artifact &artifact, const Program &program, StepOutline &outline) {
  std::vector<StepOutline::Group> groups;
  const bool offloads = artifact.placement.offload(useOf(program.phase)) != nullptr;
  for (const Command &command : program.commands) {
    StepOutline::Entry entry = entryFor(artifact, program, command);
    if (command.kind == Command::Kind::Dispatch)
      outline.launches += std::ssize(entry.kernels);
    if (offloads && (!command.runsRoutine() || command.when != When::Always))
      continue;
    const ScopeParts scope = splitScope(command.scope);
    const std::vector<int64_t> layers(scope.layer ? 1 : 0, scope.layer.value_or(0));
    if (groups.empty() || groups.back().stem != scope.stem || groups.back().layers != layers)
      groups.push_back({scope.stem, layers});
    entry.scope = scope.rest;
    groups.back().entries.push_back(std::move(entry));
  }
  std::ranges::move(foldEqualLayers(std::move(groups)), std::back_inserter(outline.groups));
}

} // namespace

std::vector<const Program *> programsOfStep(const Artifact &artifact) {
  const bool trains = artifact.training.kind != TrainingKind::None;
  std::vector<const Program *> programs;
  for (const Phase phase : {trains ? Phase::Train : Phase::Decode, Phase::Backward, Phase::Update})
    for (const Program &program : artifact.programs)
      if (program.phase == phase)
        programs.push_back(&program);
  return programs;
}

StepOutline outlineLargestStep(const Artifact &artifact) {
  StepOutline outline;
  for (const Program *program : programsOfStep(artifact))
    appendProgram(artifact, *program, outline);
  return outline;
}

std::vector<std::string> kernelsOf(const Variant &variant) {
  std::vector<std::string> names(variant.launches.size());
  std::ranges::transform(variant.launches, names.begin(), &Launch::name);
  return names;
}

} // namespace llmc
