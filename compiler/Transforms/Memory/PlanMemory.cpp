#include "compiler/Passes.h"
#include "compiler/Transforms/Memory/Arena.h"
#include "compiler/Transforms/Schedule/Joins.h"
#include "kernels/abi/DataType.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_PLANMEMORY
#include "compiler/Passes.h.inc"

namespace {

constexpr int64_t kAlignment = 256;

std::optional<int64_t> streamOf(Operation *op) {
  return TypeSwitch<Operation *, std::optional<int64_t>>(op)
      .Case<exec::DispatchOp, exec::CopyOp, exec::ClearOp, exec::RecordOp, exec::WaitOp>(
          [](auto command) { return command.getStream(); })
      .Default(std::nullopt);
}

using Uses = DenseMap<Value, std::vector<int64_t>>;

/// A program's commands, and those that use each of its buffers.
struct Commands {
  CommandOrder order;
  Uses uses;
};

Commands readCommands(exec::ProgramOp program, const SymbolTable &routines) {
  // What a target may run as one kernel counts as one command.
  DenseSet<Operation *> joined;
  for (const Join &join : findJoins(program, routines))
    for (const exec::DispatchOp dispatch : llvm::drop_begin(join.dispatches))
      joined.insert(dispatch);

  int64_t streams = 1;
  for (Operation &op : *program.getBody())
    streams = std::max(streams, streamOf(&op).value_or(0) + 1);

  Commands commands{CommandOrder(streams), Uses()};
  int64_t command = 0;
  for (Operation &op : *program.getBody()) {
    const std::optional<int64_t> stream = streamOf(&op);
    if (!stream)
      continue;
    if (auto record = dyn_cast<exec::RecordOp>(op)) {
      commands.order.record(*stream, record.getEvent());
    } else if (auto wait = dyn_cast<exec::WaitOp>(op)) {
      commands.order.wait(*stream, wait.getEvent());
    } else {
      command = joined.contains(&op) ? command : commands.order.work(*stream);
      for (const Value buffer : op.getOperands())
        if (buffer.getDefiningOp<exec::AllocOp>())
          commands.uses[buffer].push_back(command);
    }
  }
  return commands;
}

/// Returns the arena's size.
int64_t place(exec::ProgramOp program, const Commands &commands, bool host) {
  const auto allocs = llvm::filter_to_vector(
      program.getOps<exec::AllocOp>(), [&](exec::AllocOp each) { return each.getHost() == host; });
  std::vector<ArenaBuffer> buffers;
  for (exec::AllocOp alloc : allocs) {
    const int64_t bytes = program.maxRows(alloc.getRows()) * alloc.getRowBytes();
    buffers.push_back({roundUp(bytes, kAlignment), commands.uses.lookup(alloc)});
  }
  const ArenaPlan plan = planArena(commands.order, buffers);
  for (const auto [alloc, offset] : llvm::zip(allocs, plan.offsets))
    exec::AllocOp(alloc).setOffset(offset);
  return plan.bytes;
}

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  void runOnOperation() override {
    const SymbolTable routines(getOperation());
    for (auto program : getOperation().getOps<exec::ProgramOp>()) {
      if (program.getTokenBuckets().value_or(ArrayRef<int64_t>()).empty() ||
          program.getSequenceBuckets().value_or(ArrayRef<int64_t>()).empty()) {
        program.emitOpError() << "has no buckets; run -exec-assign-buckets first";
        return signalPassFailure();
      }
      const Commands commands = readCommands(program, routines);
      program.setArenaBytes(place(program, commands, /*host=*/false));
      program.setHostArenaBytes(place(program, commands, /*host=*/true));
    }
  }
};

} // namespace
} // namespace llmc
