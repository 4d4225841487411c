#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Sharding.h"
#include "compiler/Analysis/States.h"
#include "compiler/Cost/Walks.h"
#include "compiler/Target/RoutinePlans.h"
#include "kernels/abi/Step.h"
#include "kernels/cpu/plan/CpuPlans.h"

using namespace mlir;

namespace llmc::cost {

namespace {

/// With the pages that padding uses, and without any for prefixes.
Count cacheBytes(exec::CacheOp cache, int64_t sequences, int64_t length, int64_t stepTokens) {
  const StateGroup group = stateGroupOf(cache.getWindow(), cache.getPerSequence(), length);
  Count pages = group.kind == StateKind::Paged ? 0 : group.mostPagesInUse(sequences, stepTokens);
  if (const Count whole = Count(sequences) * pagesFor(length);
      group.kind == StateKind::Paged || (group.kind == StateKind::Windowed && whole < pages))
    pages = whole;
  return (pages + group.reservedPages()) * pageBytesOf(cache);
}

/// The most that a library kernel takes, such as the loss for a chunk of logits. A matmul's is
/// small, and depends on code that is not generated yet.
int64_t scratchBytes(exec::ProgramOp program, const SymbolTable &routines,
                     const Architecture &target) {
  Artifact unused;
  const std::vector<TuningRecord> untuned;
  ProblemPlanner planner(untuned, unused);
  const DataType modelType = dataTypeOf(findModel(program->getParentOfType<ModuleOp>()).getDtype());
  DenseSet<Attribute> seen;
  int64_t most = 0;
  for (exec::DispatchOp dispatch : program.getOps<exec::DispatchOp>()) {
    auto routine = routines.lookup<func::FuncOp>(dispatch.getRoutine());
    if (!seen.insert(dispatch.getRoutineAttr()).second ||
        exec::kindOf(routine) != transformer::FusionKind::Library)
      continue;
    const RoutineLimits limits{program.maxRows(dispatch.getRows()),
                               program.maxRows(transformer::Rows::Sequences),
                               program.getContextBuckets()->back()};
    const auto [problem, buffers] =
        stateProblem({routine, limits, modelType, &planner}, {}, target);
    most =
        std::max(most, target.isCuda() ? planner.plan(problem, buffers, target).routine.scratchBytes
                                       : planOnCpu(problem).scratchBytes);
  }
  return most;
}

/// `passes` are those of a train step that are under way at once.
Memory measureStage(ArrayRef<exec::ProgramOp> programs, int64_t passes, int64_t sequences,
                    int64_t length) {
  int64_t stepTokens = 0;
  uint64_t parcelBytes = 0, savedBytes = 0;
  for (exec::ProgramOp program : programs) {
    stepTokens = std::max(stepTokens, program.maxRows(transformer::Rows::Tokens));
    parcelBytes = std::max(parcelBytes, program.getParcelBytes());
    savedBytes = std::max(savedBytes, program.getSavedBytes());
  }
  Memory memory;
  DenseSet<Attribute> weights;
  DenseSet<uint64_t> caches;
  for (exec::ProgramOp program : programs) {
    memory.activations = std::max<Count>(memory.activations, *program.getArenaBytes());
    for (auto cache : program.getOps<exec::CacheOp>())
      if (caches.insert(cache.getNumber()).second)
        memory.cache += cacheBytes(cache, sequences, length, stepTokens);
    for (auto weight : program.getOps<exec::WeightOp>()) {
      if (!weights.insert(weight.getPieces()).second)
        continue;
      const auto layout = cast<RankedTensorType>(weight.getLayout());
      const DataType type = dataTypeOf(layout.getElementType());
      memory.weights += matrixBytes(encodingOf(layout.getElementType()), layout.getDimSize(0),
                                    layout.getDimSize(1), weight.getShards());
      if (weight.getRole() == transformer::Role::Frozen)
        continue;
      const int64_t wideBytes =
          layout.getNumElements() / weight.getShards() * byteSize(DataType::F32);
      memory.gradients += wideBytes;
      memory.optimizer += (type == DataType::F32 ? 2 : 3) * wideBytes;
    }
  }
  memory.activations += parcelBytes + Count(passes) * savedBytes;
  return memory;
}

} // namespace

std::vector<Memory> measureMemory(ModuleOp module, const Architecture &target, int64_t sequences,
                                  int64_t length) {
  const SymbolTable routines(module);
  std::vector<SmallVector<exec::ProgramOp>> programs(meshOf(module).stages());
  for (exec::ProgramOp program : module.getOps<exec::ProgramOp>())
    programs[program.getStage()].push_back(program);
  std::vector<Memory> stages;
  stages.reserve(programs.size());
  for (const auto &own : programs) {
    const int64_t passes = std::ssize(programs) - std::ssize(stages);
    int64_t scratch = 0;
    for (const exec::ProgramOp program : own)
      scratch = std::max(scratch, scratchBytes(program, routines, target));
    stages.emplace_back(measureStage(own, passes, sequences, length)).activations += scratch;
  }
  return stages;
}

Memory fullestOf(const std::vector<Memory> &stages) {
  return std::ranges::max(stages, {}, &Memory::total);
}

} // namespace llmc::cost
