#include "compiler/Target/JoinDispatches.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Cost/Counts/Work.h"
#include "compiler/Target/JoinedPlans.h"

#include "llvm/ADT/StringSet.h"

#include <map>

using namespace mlir;

namespace llmc {
namespace {

RoutineCost costOfAll(ArrayRef<RoutineView> parts) {
  // Only a first part can have experts, and no part has attention.
  RoutineCost total = routineCost(parts.front().function);
  for (const RoutineView &part : parts.drop_front()) {
    const RoutineCost cost = routineCost(part.function);
    total.flopsPerRow += cost.flopsPerRow;
    total.fixedBytes += cost.fixedBytes;
    total.bytesPerRow += cost.bytesPerRow;
    total.bytesPerPosition += cost.bytesPerPosition;
    total.bytesPerSequence += cost.bytesPerSequence;
  }
  return total;
}

/// A table may span layers, and then belongs to none.
StringRef sharedScope(const Join &join) {
  const auto scopes =
      llvm::map_to_vector(join.dispatches, [](exec::DispatchOp each) { return each.getScope(); });
  const StringRef last = scopes.back();
  const bool spansLayers = join.kind == Join::Kind::Table && !llvm::all_equal(scopes);
  return spansLayers && last.contains('.') ? last.rsplit('.').second : last;
}

/// The last dispatch stays, since all the buffers are defined before it.
void replace(ArrayRef<exec::DispatchOp> dispatches, StringRef routine, StringRef scope) {
  exec::DispatchOp last = dispatches.back();
  SmallVector<Value> buffers;
  for (exec::DispatchOp dispatch : dispatches)
    llvm::append_range(buffers, dispatch.getBuffers());
  last.setRoutine(routine);
  last.setScope(scope);
  last.getBuffersMutable().assign(buffers);
  for (exec::DispatchOp dispatch : dispatches.drop_back())
    dispatch.erase();
}

class Joiner {
public:
  Joiner(ModuleOp module, function_ref<RoutineView(func::FuncOp)> viewOf,
         const Architecture &target)
      : module_(module), symbols_(module), viewOf_(viewOf), target_(target) {}

  std::vector<JoinedRoutine> run(bool tablesOnly) {
    for (const exec::ProgramOp program : module_.getOps<exec::ProgramOp>())
      for (const Join &join : findJoins(program, symbols_)) {
        if (tablesOnly && join.kind != Join::Kind::Table)
          continue;
        const size_t most = mostJoinedParts(routineOf(join.dispatches.front()));
        const StringRef scope = sharedScope(join);
        for (size_t first = 0; first < join.dispatches.size(); first += most) {
          const auto some = ArrayRef(join.dispatches).drop_front(first).take_front(most);
          if (const std::string &name = routineFor(join.kind, some); !name.empty())
            replace(some, name, scope);
        }
      }
    return std::move(routines_);
  }

private:
  func::FuncOp routineOf(exec::DispatchOp dispatch) const {
    return symbols_.lookup<func::FuncOp>(dispatch.getRoutine());
  }

  std::string newName(Join::Kind kind, ArrayRef<func::FuncOp> parts) {
    const auto names = llvm::map_to_vector(parts, [](func::FuncOp part) {
      const auto [stem, number] = part.getName().rsplit('_');
      return llvm::all_of(number, llvm::isDigit) ? stem : part.getName();
    });
    const std::string stem =
        kind == Join::Kind::Table ? names.front().str() + "_table" : llvm::join(names, "_");
    std::string name = stem;
    for (int number = 0; symbols_.lookup(name) || !names_.insert(name).second; ++number)
      name = fmt::format("{}_{}", stem, number);
    return name;
  }

  /// Empty if there is no kernel for them.
  const std::string &routineFor(Join::Kind kind, ArrayRef<exec::DispatchOp> dispatches) {
    const auto functions =
        llvm::map_to_vector(dispatches, [&](exec::DispatchOp each) { return routineOf(each); });
    const auto [known, isNew] =
        byParts_.try_emplace(std::vector<Operation *>(functions.begin(), functions.end()));
    if (!isNew)
      return known->second;
    const auto parts = llvm::map_to_vector<0>(functions, viewOf_);
    const std::string name = newName(kind, functions);
    if (std::optional<RoutinePlan> plan =
            planJoined(kind, parts, name, symbols_.lookup<ModuleOp>(kCodeModule), target_)) {
      plan->routine.name = known->second = name;
      routines_.push_back({*std::move(plan), costOfAll(parts)});
    }
    return known->second;
  }

  ModuleOp module_;
  SymbolTable symbols_;
  function_ref<RoutineView(func::FuncOp)> viewOf_;
  const Architecture &target_;
  std::map<std::vector<Operation *>, std::string> byParts_;
  llvm::StringSet<> names_;
  std::vector<JoinedRoutine> routines_;
};

} // namespace

std::vector<JoinedRoutine> joinDispatches(ModuleOp module,
                                          function_ref<RoutineView(func::FuncOp)> viewOf,
                                          const Architecture &target, bool tablesOnly) {
  return Joiner(module, viewOf, target).run(tablesOnly);
}

} // namespace llmc
