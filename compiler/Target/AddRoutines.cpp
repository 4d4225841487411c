#include "compiler/Codegen/Codegen.h"
#include "compiler/Cost/Counts/Collectives.h"
#include "compiler/Cost/Counts/Work.h"
#include "compiler/Target/ArtifactBuilder.h"
#include "compiler/Target/CompileCache.h"
#include "compiler/Target/JoinDispatches.h"
#include "compiler/Target/Llvm.h"
#include "compiler/Target/RoutinePlans.h"
#include "kernels/cuda/plan/Nvrtc.h"

#include "mlir/IR/Threading.h"

using namespace mlir;

namespace llmc {
namespace {

llvm::StringMap<RoutineLimits> findLimits(ModuleOp module) {
  llvm::StringMap<RoutineLimits> limits;
  for (auto program : module.getOps<exec::ProgramOp>())
    for (auto dispatch : program.getOps<exec::DispatchOp>()) {
      RoutineLimits &most = limits[dispatch.getRoutine()];
      most.rows = std::max(most.rows, program.maxRows(dispatch.getRows()));
      most.sequences = std::max(most.sequences, program.maxRows(transformer::Rows::Sequences));
      most.context = std::max(most.context, program.getContextBuckets()->back());
      most.runsInLayers |= dispatch.getScope().starts_with("layers.");
    }
  return limits;
}

Result<CodeModule> compileSource(const std::string &source, const Architecture &target) {
  return compileCached({source, target.name, nvrtcFingerprint()}, [&]() -> Result<CodeModule> {
    CudaBinary binary = compileWithNvrtc(source, target.computeCapability);
    if (!binary.error.empty())
      return Status::failure(binary.error);
    return CodeModule{std::move(binary.cubin), std::move(binary.ptx)};
  });
}

} // namespace

Status addRoutines(ModuleOp module, const Architecture &target, Joining joining,
                   const std::vector<TuningRecord> &tuning, Artifact &artifact) {
  auto code = module.lookupSymbol<ModuleOp>(kCodeModule);
  const llvm::StringMap<RoutineLimits> limits = findLimits(module);
  ProblemPlanner planner(tuning, artifact);

  // Module 0 is the generated code. Each distinct CUDA source follows.
  std::vector<std::string> sources(1);
  const auto numberOf = [&](const std::string &source) -> int32_t {
    if (!llvm::is_contained(sources, source))
      sources.push_back(source);
    return llvm::find(sources, source) - sources.begin();
  };
  const auto add = [&](RoutinePlan plan, const RoutineCost &cost) {
    for (Variant &variant : plan.routine.variants)
      for (Launch &launch : variant.launches)
        if (launch.module != kLibrary)
          launch.module =
              launch.module == kGeneratedModule ? 0 : numberOf(plan.sources[launch.module]);
    artifact.routines.push_back(std::move(plan.routine));
    artifact.routineCosts.push_back(cost);
  };
  const auto viewOf = [&](func::FuncOp routine) {
    return RoutineView{routine, limits.at(routine.getName()), artifact.dataType, &planner};
  };
  if (target.isCuda() && joining != Joining::None)
    for (JoinedRoutine &joined :
         joinDispatches(module, viewOf, target, joining == Joining::OptimizerOnly))
      add(std::move(joined.plan), joined.cost);
  const llvm::StringMap<RoutineLimits> stillRun = findLimits(module);
  for (auto routine : module.getOps<func::FuncOp>()) {
    if (!stillRun.contains(routine.getName()))
      continue;
    if (std::optional<CollectiveNote> note = collectiveOf(routine)) {
      note->routine = static_cast<int32_t>(artifact.routines.size());
      artifact.collectives.push_back(*std::move(note));
    }
    add(planRoutine(viewOf(routine), code.lookupSymbol<func::FuncOp>(routine.getName()), target),
        routineCost(routine));
  }
  LLMC_TRY(lowerToLlvmDialect(code, target));

  artifact.modules.resize(sources.size());
  std::vector<Status> outcomes(sources.size());
  parallelFor(module.getContext(), 0, sources.size(), [&](size_t index) {
    Result<CodeModule> compiled =
        index == 0 ? compileLowered(code, target) : compileSource(sources[index], target);
    outcomes[index] = compiled.status();
    if (compiled.ok())
      artifact.modules[index] = *std::move(compiled);
  });
  for (const Status &outcome : outcomes)
    LLMC_TRY(outcome);
  return {};
}

} // namespace llmc
