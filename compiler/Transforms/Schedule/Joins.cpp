#include "compiler/Transforms/Schedule/Joins.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Transforms/Fusion/Regions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

constexpr size_t kMostSideBySide = 3;

/// A dispatch, with the routine that it runs.
struct Call {
  exec::DispatchOp dispatch;
  func::FuncOp routine;

  auto ops() { return routine.front().without_terminator(); }
  bool is(FusionKind kind) { return exec::kindOf(routine) == kind; }
  ValueRange results() { return dispatch.getBuffers().take_back(routine.getNumResults()); }

  template <typename Op>
  Op onlyOp() {
    return llvm::hasSingleElement(ops()) ? dyn_cast<Op>(*ops().begin()) : Op();
  }
  /// Null for a value that the routine computes.
  Value bufferOf(Value value) {
    const auto argument = dyn_cast<BlockArgument>(value);
    return argument ? dispatch.getBuffers()[argument.getArgNumber()] : Value();
  }
  /// Whether `value` is all that `earlier` gives.
  bool takesFrom(Call earlier, Value value) {
    return earlier.results().size() == 1 && earlier.results().front() == bufferOf(value);
  }
};

template <typename Op>
size_t countRun(ArrayRef<Call> calls) {
  return calls.take_while([](Call call) { return call.onlyOp<Op>() != nullptr; }).size();
}

bool isRouter(Call norm, Call projection, Call routing) {
  auto rms = norm.onlyOp<RmsNormOp>();
  auto route = routing.onlyOp<RouteOp>();
  if (!rms || !route || !projection.is(FusionKind::Projection) ||
      !routing.takesFrom(projection, route->getOperand(0)))
    return false;
  // The kernel fetches the gain before its predecessor has finished.
  return isa_and_nonnull<exec::WeightOp>(norm.bufferOf(rms.getGain()).getDefiningOp()) &&
         llvm::any_of(projection.routine.getArguments(), [&](Value input) {
           return projection.takesFrom(norm, input) && input.hasOneUse() &&
                  isa<LinearOp>(*input.user_begin()) && input.use_begin()->getOperandNumber() == 0;
         });
}

bool isMix(Call projection, Call mixing) {
  if (!projection.is(FusionKind::Projection) || !projection.onlyOp<ExpertLinearOp>() ||
      mixing.results().size() != 1)
    return false;
  auto mix = dyn_cast<MixExpertsOp>(mixing.routine.front().front());
  if (!mix || !mixing.takesFrom(projection, mix.getInput()))
    return false;
  auto add = dyn_cast<arith::AddFOp>(mix->getNextNode());
  return add ? llvm::hasNItems(mixing.ops(), 2) && mix->hasOneUse() &&
                   llvm::is_contained(add->getOperands(), mix.getResult())
             : llvm::hasSingleElement(mixing.ops());
}

bool isPlainNorm(Call call) {
  return call.is(FusionKind::Generated) &&
         llvm::any_of(call.ops(), [](Operation &op) { return op.hasTrait<RowReduction>(); }) &&
         llvm::all_of(call.ops(), [](Operation &op) {
           return isMemoryEffectFree(&op) || isa<CacheWriteOp>(op);
         });
}

bool touchesResults(Call call, Call writer) {
  return llvm::any_of(writer.results(), [&](Value written) {
    auto cache = written.getDefiningOp<exec::CacheOp>();
    return llvm::any_of(call.dispatch.getBuffers(), [&](Value buffer) {
      auto other = buffer.getDefiningOp<exec::CacheOp>();
      return buffer == written || (cache && other && cache.getNumber() == other.getNumber());
    });
  });
}

size_t countSideBySide(ArrayRef<Call> calls) {
  size_t count = 0;
  for (Call call : calls.take_front(kMostSideBySide)) {
    if (!isPlainNorm(call) || llvm::any_of(calls.take_front(count), [&](Call earlier) {
          return earlier.dispatch.getScope() != call.dispatch.getScope() ||
                 touchesResults(call, earlier) || touchesResults(earlier, call);
        }))
      break;
    ++count;
  }
  return count;
}

/// What starts at the first call, and how many it takes. One alone is no join.
std::pair<Join::Kind, size_t> match(ArrayRef<Call> calls, StringRef program) {
  if (program != kPrefill && program != kDecode)
    return {Join::Kind::Table, std::max(countRun<SquareSumOp>(calls), countRun<AdamWOp>(calls))};
  if (calls.size() >= 3 && isRouter(calls[0], calls[1], calls[2]))
    return {Join::Kind::Router, 3};
  // In prefill, to keep the matmul's input for longer would make the arena larger.
  if (program == kDecode && calls.size() >= 2 && isMix(calls[0], calls[1]))
    return {Join::Kind::Mix, 2};
  return {Join::Kind::SideBySide, countSideBySide(calls)};
}

void addJoins(ArrayRef<Call> calls, StringRef program, std::vector<Join> &joins) {
  while (!calls.empty()) {
    const auto [kind, count] = match(calls, program);
    if (count > 1)
      joins.push_back({kind, llvm::map_to_vector(calls.take_front(count),
                                                 [](Call call) { return call.dispatch; })});
    calls = calls.drop_front(std::max<size_t>(count, 1));
  }
}

auto conditionsOf(exec::DispatchOp dispatch) {
  return std::tuple(dispatch.getStream(), dispatch.getRows(), dispatch.getWhen());
}

} // namespace

std::vector<Join> findJoins(exec::ProgramOp program, const SymbolTable &routines) {
  std::vector<Join> joins;
  SmallVector<Call> neighbours;
  for (Operation &op : *program.getBody()) {
    if (op.getNumResults() > 0)
      continue;
    auto dispatch = dyn_cast<exec::DispatchOp>(op);
    auto routine = dispatch && !dispatch.getHost()
                       ? routines.lookup<func::FuncOp>(dispatch.getRoutine())
                       : func::FuncOp();
    const bool mayJoin =
        routine && !routine.isDeclaration() &&
        llvm::none_of(routine.front(), [](Operation &each) { return each.hasAttr(kUnfused); });
    if (!neighbours.empty() &&
        (!mayJoin || conditionsOf(dispatch) != conditionsOf(neighbours.back().dispatch))) {
      addJoins(neighbours, program.getPhase(), joins);
      neighbours.clear();
    }
    if (mayJoin)
      neighbours.push_back({dispatch, routine});
  }
  addJoins(neighbours, program.getPhase(), joins);
  return joins;
}

} // namespace llmc
