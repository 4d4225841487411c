#include "tools/report/StepMemory.h"

#include "runtime/artifact/MemoryPlan.h"

namespace llmc {
namespace {

bool isOffDevice(const BufferRef &buffer) {
  return buffer.space == BufferRef::Space::HostArena || buffer.space == BufferRef::Space::Store;
}

void addCopies(const Program &program, StepMemory &memory) {
  const PassState steady{.first = true, .updatePending = true};
  for (const Command &command : program.commands) {
    if (command.kind != Command::Kind::Copy || !steady.admits(command.when) ||
        isOffDevice(command.operands[0]) == isOffDevice(command.operands[1]))
      continue;
    int64_t &total =
        isOffDevice(command.operands[0]) ? memory.bytesToDevice : memory.bytesFromDevice;
    total += std::min(command.bytes, kUnbounded - total);
  }
}

double hostShareOf(const Program &settle, const Artifact &artifact) {
  double host = 0, all = 0;
  for (const Command &command : settle.commands) {
    const double bytes = command.runsRoutine() ? artifact.costOf(command).bytes(1, 1) : 0;
    all += bytes;
    host += command.kind == Command::Kind::HostTask ? bytes : 0;
  }
  return all > 0 ? host / all : 0;
}

} // namespace

StepMemory::StepMemory(const Artifact &whole) {
  const Phase phase = whole.training.kind == TrainingKind::None ? Phase::Decode : Phase::Train;
  const Artifact artifact = fullestStage(whole, useOf(phase));
  const MemoryPlan plan(artifact, useOf(phase));
  offload = whole.placement.offload(useOf(phase));
  modelBytes = plan.modelBytes();
  if (const Program *update = artifact.program(Phase::Update))
    addCopies(*update, *this);
  if (const Program *settle = artifact.program(Phase::Settle))
    hostShareOfUpdate = hostShareOf(*settle, artifact);
  const Program *step = artifact.program(phase);
  if (!step)
    return;
  addCopies(*step, *this);

  int64_t fixedBytes = plan.deviceBytes(0) - plan.arenaBytes - plan.poolBytes;
  fixedBytes += plan.arenaBytes - plan.parcelOffset;
  if (offload)
    for (const KeptRange &range : offload->kept)
      fixedBytes += range.bytes;
  for (size_t index = 0; index < step->arenaProfile.size(); ++index)
    profile.push_back(fixedBytes + step->arenaProfile[index] + step->poolProfile[index]);
}

} // namespace llmc
