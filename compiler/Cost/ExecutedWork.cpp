#include "compiler/Analysis/Model.h"
#include "compiler/Cost/Counts/Work.h"
#include "compiler/Cost/Exchanges.h"
#include "compiler/Cost/Parts.h"
#include "compiler/Cost/Walks.h"
#include "kernels/abi/DataType.h"

using namespace mlir;

namespace llmc::cost {
using transformer::Rows;
namespace {

/// Equal steps, at the sizes at which they run.
struct Steps {
  Count count = 1;
  int64_t tokens = 1, sequences = 1;

  /// Each sequence has one pick.
  int64_t rows(Rows kind) const {
    return kind == Rows::One ? 1 : kind == Rows::Tokens ? tokens : sequences;
  }
};

/// The batch goes through the program in the largest steps that it takes, and then what is left.
/// Stages take smaller ones, so that each has some.
SmallVector<Steps, 2> splitIntoSteps(exec::ProgramOp program, const Scenario &scenario,
                                     const Mesh &mesh, bool pads) {
  const int64_t length = scenario.phase == Phase::Decode ? 1 : scenario.length;
  const int64_t most = program.maxRows(Rows::Sequences);
  const int64_t batchSlots = scenario.phase == Phase::Train
                                 ? mesh.rowsPerPass(scenario.batch * mesh.replicas(), most)
                                 : ceilDiv(std::min(most, scenario.batch), mesh.stages());
  const int64_t largest = std::min(program.maxRows(Rows::Tokens), batchSlots * length);
  const auto steps = [&](Count count, int64_t tokens) {
    const auto padded = [&](ArrayRef<int64_t> buckets, int64_t size) {
      return pads ? *llvm::lower_bound(buckets, size) : size;
    };
    return Steps{count, padded(*program.getTokenBuckets(), tokens),
                 padded(*program.getSequenceBuckets(), ceilDiv(tokens, length))};
  };
  SmallVector<Steps, 2> all;
  if (scenario.tokens() >= Count(largest))
    all.push_back(steps(scenario.tokens() / largest, largest));
  if (const int64_t rest = scenario.tokens() % largest; rest > 0)
    all.push_back(steps(1, rest));
  return all;
}

/// A merged matmul may serve two parts, as when attention and the MLP read one input. They share
/// its cost by their columns. Empty for any other routine.
Parts shareOut(func::FuncOp routine, const Cost &cost) {
  std::map<Part, int64_t> flops;
  int64_t total = 0;
  for (CostOpInterface op : routine.getOps<CostOpInterface>())
    if (const int64_t own = op.getTokenCost().matrixFlops; own > 0) {
      flops[partOf(op).value_or(Part::Other)] += own;
      total += own;
    }
  if (flops.size() < 2)
    return {};
  Parts shares;
  for (const auto [part, own] : flops) {
    Cost &share = shares[part];
    for (const auto count : {&Cost::executed, &Cost::recomputed, &Cost::padding})
      share.*count = cost.*count / total * own;
    for (const auto amount :
         {&Cost::bytes, &Cost::timedFlops, &Cost::seconds, &Cost::memorySeconds})
      share.*amount = cost.*amount / total * own;
  }
  shares.begin()->second.elementwise = cost.elementwise;
  return shares;
}

class ProgramWalk {
public:
  /// `scenario` has one replica's share of the batch.
  ProgramWalk(exec::ProgramOp program, const Scenario &scenario, ArrayRef<Steps> steps,
              Report &report)
      : program_(program), routines_(program->getParentOp()), scenario_(scenario), steps_(steps),
        report_(report) {}

  LogicalResult run(function_ref<Cost &(StringRef scope, std::optional<Part>)> entryFor) {
    for (exec::DispatchOp dispatch : program_.getOps<exec::DispatchOp>()) {
      auto routine = routines_.lookup<func::FuncOp>(dispatch.getRoutine());
      const auto [known, isNew] = costs_.try_emplace({routine, dispatch.getRows()});
      if (isNew && failed(measure(routine, dispatch.getRows(), known->second)))
        return failure();
      const auto [launches, rows] = launchesAndRows(dispatch.getRows());
      countExchange(dispatch, routine, launches, rows, report_);
      StageCost &stage = report_.stages[program_.getStage()];
      (program_.getPhase() == kUpdate ? stage.optimizerSeconds : stage.kernelSeconds) +=
          known->second.seconds;
      const Parts shares = shareOut(routine, known->second);
      for (const auto &[part, share] : shares)
        entryFor(dispatch.getScope(), part) += share;
      if (shares.empty())
        entryFor(dispatch.getScope(), partOf(dispatch)) += known->second;
    }
    for (exec::SendOp send : program_.getOps<exec::SendOp>()) {
      const auto [calls, rows] = launchesAndRows(send.getRows());
      countSend(send, calls, rows, report_);
    }
    return success();
  }

private:
  std::pair<Count, Count> launchesAndRows(Rows kind) const {
    Count launches = 0, rows = 0;
    for (const Steps &steps : steps_) {
      launches += steps.count;
      rows += steps.count * steps.rows(kind);
    }
    return {launches, rows};
  }

  /// The cached positions that attention reads. Each chunk of a prompt reads those before it.
  double positionsRead(int64_t window, Rows kind) const {
    const int64_t length = scenario_.length, chunk = steps_.front().tokens;
    if (scenario_.phase == Phase::Decode || kind == Rows::Picks)
      return static_cast<double>(scenario_.batch) * visiblePositions(1, length, window);
    double positions = 0;
    for (int64_t start = 0; start < length; start += chunk) {
      const int64_t end = std::min(start + chunk, length);
      positions += visiblePositions(end - start, end, window);
    }
    return positions * scenario_.batch;
  }

  LogicalResult measure(func::FuncOp routine, Rows kind, Cost &cost) const {
    const RoutineCost each = routineCost(routine);
    const auto attention = [&](int64_t flopsPerPair, Pairs pairs) {
      // A picked token attends as one that decodes does.
      Scenario attending = scenario_;
      attending.phase = kind == Rows::Picks ? Phase::Decode : scenario_.phase;
      return attending.attentionFlops(flopsPerPair, each.window, pairs);
    };
    const auto addTime = [&](double count, double flops, double bytes) {
      const Roofline &roofline = scenario_.device.roofline;
      const double seconds = count * roofline.seconds(flops, bytes);
      cost.timedFlops += count * flops;
      cost.bytes += count * bytes;
      cost.seconds += seconds;
      cost.memorySeconds += roofline.seconds(0, bytes) >= roofline.seconds(flops, 0) ? seconds : 0;
    };

    const auto [launches, rows] = launchesAndRows(kind);
    // Attention's work is spread over the steps by their rows.
    const double flopsPerRow =
        each.flopsPerRow + static_cast<double>(attention(each.flopsPerPair, Pairs::Causal)) / rows;
    const double cacheBytesPerRow =
        each.bytesPerPosition > 0 ? each.bytesPerPosition * positionsRead(each.window, kind) / rows
                                  : 0;
    for (const Steps &steps : steps_)
      addTime(steps.count, flopsPerRow * steps.rows(kind),
              each.bytes(steps.rows(kind), steps.sequences) + cacheBytesPerRow * steps.rows(kind));

    const Count live = kind == Rows::One      ? rows
                       : kind == Rows::Tokens ? scenario_.tokens()
                                              : scenario_.batch;
    const TokenCost repeated = repeatedWork(routine);
    cost.executed = rows * each.flopsPerRow + attention(each.flopsPerPair, scenario_.pairs);
    cost.recomputed =
        live * repeated.matrixFlops + attention(repeated.flopsPerVisibleToken, scenario_.pairs);
    cost.padding = (rows - live) * each.flopsPerRow;
    for (Operation &op : routine.getOps()) {
      const FailureOr<TokenCost> own = costOf(&op);
      if (failed(own))
        return failure();
      // An op on weights or gradients alone runs once a step.
      const auto hasRows = [](Type type) { return transformer::hasTokenAxes(type); };
      const bool perRow =
          llvm::any_of(op.getOperandTypes(), hasRows) || llvm::any_of(op.getResultTypes(), hasRows);
      cost.elementwise += (perRow ? rows : launches) * own->elementwiseFlops;
    }
    for (const auto count :
         {&Cost::executed, &Cost::recomputed, &Cost::padding, &Cost::elementwise})
      cost.*count *= report_.mesh.ranks() / report_.mesh.stages();
    return success();
  }

  exec::ProgramOp program_;
  SymbolTable routines_;
  const Scenario &scenario_;
  ArrayRef<Steps> steps_;
  Report &report_;
  std::map<std::pair<Operation *, Rows>, Cost> costs_;
};

} // namespace

LogicalResult countExecutedWork(ModuleOp module, bool pads, Ledger &ledger, Report &report) {
  SmallVector<exec::ProgramOp> passes, updates;
  for (exec::ProgramOp program : module.getOps<exec::ProgramOp>())
    (program.getPhase() == kUpdate ? updates : passes).push_back(program);
  // All replicas take as long as the one with the most sequences.
  Scenario replica = report.scenario;
  replica.batch = ceilDiv(replica.batch, report.mesh.replicas());
  const SmallVector<Steps, 2> steps = splitIntoSteps(passes.front(), replica, report.mesh, pads);
  report.steps = 0;
  for (const Steps &each : steps)
    report.steps += each.count;

  // What has no part, such as the sampler, goes with the dispatch before it.
  Cost *latest = &ledger.at("", Part::Embedding);
  const auto entryFor = [&](StringRef scope, std::optional<Part> part) -> Cost & {
    if (part)
      latest = &ledger.at(scope, *part);
    return *latest;
  };
  for (const exec::ProgramOp program : passes)
    if (failed(ProgramWalk(program, replica, steps, report).run(entryFor)))
      return failure();
  const Steps once;
  const auto optimizer = [&](auto...) -> Cost & { return report.optimizer; };
  return success(llvm::all_of(updates, [&](exec::ProgramOp update) {
    return succeeded(ProgramWalk(update, replica, once, report).run(optimizer));
  }));
}

} // namespace llmc::cost
