// A valid program has a bucket for every step, and its commands name only what exists.
#include "runtime/artifact/Checks.h"
#include "runtime/artifact/Limits.h"

#include <set>

namespace llmc {
namespace {

using Space = BufferRef::Space;

/// What a routine asks of the commands that run it, over all its variants.
struct RoutineNeeds {
  int64_t operands = 0;
  int64_t launches = 0;
  bool libraryOnly = true;
};

RoutineNeeds needsOf(const Routine &routine) {
  RoutineNeeds needs;
  for (const Variant &variant : routine.variants) {
    needs.launches = std::max(needs.launches, std::ssize(variant.launches));
    for (const Launch &launch : variant.launches) {
      needs.libraryOnly &= launch.module == kLibrary;
      for (const Argument &argument : launch.arguments)
        if (argument.kind == Argument::Kind::Operand)
          needs.operands = std::max(needs.operands, argument.value + 1);
    }
  }
  return needs;
}

/// Checks one program's commands, in order.
class CommandChecker {
public:
  CommandChecker(const Artifact &artifact, const Program &program)
      : artifact_(artifact), program_(program),
        offload_(artifact.placement.offload(useOf(program.phase))),
        needs_(artifact.routines.size()) {
    std::ranges::transform(artifact.routines, needs_.begin(), needsOf);
  }

  Status operator()(const Command &command) {
    LLMC_TRY(checkEnum("the kind", command.kind, Command::Kind::Clear));
    LLMC_TRY(checkEnum("the condition", command.when,
                       program_.phase == Phase::Train ? When::UpdatePending : When::Always));
    LLMC_TRY(checkEnum("the row kind", command.rows, RowKind::Picks));
    LLMC_TRY(checkRange("the stream", command.stream, 0, limits::kStreams - 1));
    LLMC_TRY(checkRange("the event", command.event, 0, limits::kEvents - 1));
    LLMC_TRY(checkEach("operand", command.operands,
                       [&](const BufferRef &buffer) { return checkBuffer(buffer); }));
    switch (command.kind) {
    case Command::Kind::Dispatch:
      LLMC_TRY(checkOnDevice(command));
      return checkDispatch(command);
    case Command::Kind::HostTask:
      return checkHostTask(command);
    case Command::Kind::Copy:
      return checkCopy(command);
    case Command::Kind::Clear:
      LLMC_TRY(checkRange("a clear's operand count", std::ssize(command.operands), 1, 1));
      LLMC_TRY(checkOnDevice(command));
      return checkRange("the size cleared", command.bytes, 0, roomAt(command.operands[0]));
    case Command::Kind::Record:
      recorded_.insert(command.event);
      break;
    case Command::Kind::Wait:
      if (!recorded_.contains(command.event))
        return fail("it waits for event {}, which no earlier command records", command.event);
      break;
    }
    return {};
  }

  /// `peer` is the stage at their other end.
  Status checkTransfers(const std::vector<Transfer> &transfers, int64_t peer) const {
    return checkEach("transfer", transfers, [&](const Transfer &transfer) {
      LLMC_TRY(checkRange("the other stage", peer, 0, artifact_.mesh.stages() - 1));
      LLMC_TRY(checkEnum("the row kind", transfer.rows, RowKind::Picks));
      LLMC_TRY(checkBuffer(transfer.buffer));
      if (transfer.buffer.space < Space::Parcel)
        return Status::failure("its buffer is not one for transfers");
      return checkRange("the size of a row", transfer.rowBytes, 0,
                        roomAt(transfer.buffer) / program_.largestStep().rows(transfer.rows));
    });
  }

private:
  Status checkBuffer(const BufferRef &buffer) const {
    switch (buffer.space) {
    case Space::Weight:
      LLMC_TRY(checkIndex("weight", buffer.index, artifact_.weights));
      return artifact_.weights[buffer.index].role == WeightRole::Adapter
                 ? checkUse("an adapter", Use::Training)
                 : Status();
    case Space::Arena:
      return checkRange("the arena offset", buffer.index, 0, program_.arenaBytes);
    case Space::HostArena:
      return checkRange("the host arena offset", buffer.index, 0, program_.hostArenaBytes);
    case Space::State:
      LLMC_TRY(checkUse("the cache", Use::Serving));
      return checkIndex("state", buffer.index, artifact_.states);
    case Space::Step:
      return checkIndex("step array", buffer.index, artifact_.stepArrays);
    case Space::Gradient:
    case Space::Master:
    case Space::FirstMoment:
    case Space::SecondMoment:
      LLMC_TRY(checkIndex("weight", buffer.index, artifact_.weights));
      if (artifact_.weights[buffer.index].role == WeightRole::Frozen)
        return fail("weight {} is frozen, so it has no gradient or optimizer state", buffer.index);
      return checkUse("a gradient or the optimizer's state", Use::Training);
    case Space::Pool:
    case Space::Store:
      if (!offload_)
        return fail("the {} program offloads nothing", nameOf(program_.phase));
      return checkRange("the offset", buffer.index, 0,
                        buffer.space == Space::Pool ? offload_->poolBytes : offload_->storeBytes);
    case Space::Parcel:
      return checkRange("the parcel offset", buffer.index, 0, program_.parcelBytes);
    case Space::Saved:
      return checkRange("the offset of a saved value", buffer.index, 0, program_.savedBytes);
    }
    return checkEnum("the memory space", buffer.space, Space::Saved);
  }

  static Status checkOnDevice(const Command &command) {
    if (std::ranges::count(command.operands, Space::Store, &BufferRef::space) > 0)
      return fail("only a copy or a host task can reach the store");
    return {};
  }

  /// Memory that only one use has.
  Status checkUse(std::string_view what, Use use) const {
    if (useOf(program_.phase) == use)
      return {};
    return fail("the {} program cannot reach {}", nameOf(program_.phase), what);
  }

  /// The bytes that are sure to lie at and after a valid `buffer`.
  int64_t roomAt(const BufferRef &buffer) const {
    switch (buffer.space) {
    case Space::Weight:
      return artifact_.weights[buffer.index].bytes();
    case Space::Arena:
      return program_.arenaBytes - buffer.index;
    case Space::HostArena:
      return program_.hostArenaBytes - buffer.index;
    case Space::State:
      return artifact_.states[buffer.index].pageBytes;
    case Space::Step:
      return artifact_.stepArrayBytes(artifact_.stepArrays[buffer.index].role,
                                      useOf(program_.phase));
    case Space::Gradient:
    case Space::Master:
    case Space::FirstMoment:
    case Space::SecondMoment:
      return artifact_.weights[buffer.index].stateBytes();
    case Space::Pool:
      return offload_->poolBytes - buffer.index;
    case Space::Store:
      return offload_->storeBytes - buffer.index;
    case Space::Parcel:
      return program_.parcelBytes - buffer.index;
    case Space::Saved:
      return program_.savedBytes - buffer.index;
    }
    return 0;
  }

  Status checkDispatch(const Command &command) {
    LLMC_TRY(checkIndex("routine", command.routine, artifact_.routines));
    const RoutineNeeds &needs = needs_[command.routine];
    LLMC_TRY(checkRange("the operand count", std::ssize(command.operands), needs.operands,
                        limits::kArguments));
    launches_ += needs.launches;
    return checkRange("the program's launch count", launches_, 0, limits::kLaunches);
  }

  Status checkHostTask(const Command &command) {
    LLMC_TRY(checkDispatch(command));
    if (!needs_[command.routine].libraryOnly || artifact_.routines[command.routine].counterBytes)
      return fail("a host task can run only library kernels that need no counters");
    // The CPU's store is a file.
    const Space store = artifact_.target == Target::Cpu ? Space::HostArena : Space::Store;
    for (const BufferRef &buffer : command.operands)
      if (buffer.space != Space::HostArena && buffer.space != store)
        return fail("a host task has an operand outside the host arena");
    return {};
  }

  Status checkCopy(const Command &command) const {
    LLMC_TRY(checkRange("a copy's operand count", std::ssize(command.operands), 2, 2));
    return checkRange("the size copied", command.bytes, 0,
                      std::min(roomAt(command.operands[0]), roomAt(command.operands[1])));
  }

  const Artifact &artifact_;
  const Program &program_;
  const Offload *offload_;
  std::vector<RoutineNeeds> needs_;
  std::set<int32_t> recorded_;
  int64_t launches_ = 0;
};

/// The sizes ascend to a last one between `leastLast` and `mostLast`.
Status checkBuckets(std::string_view what, const std::vector<int64_t> &buckets, int64_t leastLast,
                    int64_t mostLast) {
  if (buckets.empty())
    return fail("it has no {}", what);
  int64_t previous = 0;
  LLMC_TRY(checkEach(what, buckets, [&](int64_t size) {
    return checkRange("the size", size, std::exchange(previous, size) + 1, mostLast);
  }));
  return checkRange(fmt::format("the last {}", what), buckets.back(), leastLast, mostLast);
}

Status checkSizes(const Program &program, const Artifact &artifact) {
  LLMC_TRY(checkEnum("the phase", program.phase, Phase::Backward));
  LLMC_TRY(checkRange("the stage", program.stage, 0, artifact.mesh.stages() - 1));
  LLMC_TRY(checkRange("the size of its parcels", program.parcelBytes, 0, limits::kBytes));
  LLMC_TRY(checkRange("the size that it saves", program.savedBytes, 0, limits::kBytes));
  const bool decoding = program.phase == Phase::Decode;
  const int64_t context = takesNoTokens(program.phase) ? 1 : artifact.maxSequenceLength;
  if (!decoding || !program.tokenBuckets.empty())
    LLMC_TRY(checkBuckets("token bucket", program.tokenBuckets, 1, limits::kLength));
  LLMC_TRY(checkBuckets("sequence bucket", program.sequenceBuckets,
                        decoding ? artifact.maxBatch : 1, artifact.maxBatch));
  if (program.phase == Phase::Prefill || !program.pickBuckets.empty())
    LLMC_TRY(checkBuckets("pick bucket", program.pickBuckets, program.sequenceBuckets.back(),
                          limits::kPicks));
  LLMC_TRY(checkBuckets("context bucket", program.contextBuckets, context, context));
  LLMC_TRY(checkRange("the arena's size", program.arenaBytes, 0, limits::kBytes));
  return checkRange("the host arena's size", program.hostArenaBytes, 0, limits::kBytes);
}

/// Each stage has a program for each phase that the first has, with the same buckets.
Status checkStages(const Artifact &artifact) {
  return checkEach("program", artifact.programs, [&](const Program &program) {
    const Program &first = *artifact.program(program.phase);
    if (&program == &first && std::ranges::count(artifact.programs, first.phase, &Program::phase) <
                                  artifact.mesh.stages())
      return fail("a stage has no {} program", nameOf(first.phase));
    return program.largestStep() == first.largestStep()
               ? Status()
               : Status::failure("its sizes are not those of the other stages");
  });
}

/// A transfer without its counterpart would wait for ever.
Status checkHandOver(const Artifact &artifact, const Program &program) {
  const auto sizesOf = [&](int32_t stage, std::vector<Transfer> Program::*transfers) {
    std::vector<std::pair<RowKind, int64_t>> sizes;
    for (const Program &each : artifact.programs)
      if (each.phase == program.phase && each.stage == stage)
        for (const Transfer &transfer : each.*transfers)
          sizes.emplace_back(transfer.rows, transfer.rowBytes);
    return sizes;
  };
  return sizesOf(program.stage, &Program::sent) ==
                 sizesOf(program.stage + program.direction(), &Program::received)
             ? Status()
             : Status::failure("it does not send what the next stage receives");
}

} // namespace

Status checkPrograms(const Artifact &artifact) {
  // All sizes come first: those of the step arrays depend on every program's buckets.
  std::set<std::pair<Phase, int32_t>> seen;
  LLMC_TRY(checkEach("program", artifact.programs, [&](const Program &program) {
    return seen.emplace(program.phase, program.stage).second
               ? checkSizes(program, artifact)
               : Status::failure("an earlier program has the same phase");
  }));
  LLMC_TRY(checkStages(artifact));
  return checkEach("program", artifact.programs, [&](const Program &program) {
    const CommandChecker checker(artifact, program);
    LLMC_TRY(checker.checkTransfers(program.received, program.stage - program.direction()));
    LLMC_TRY(checker.checkTransfers(program.sent, program.stage + program.direction()));
    LLMC_TRY(checkHandOver(artifact, program));
    return checkEach("command", program.commands, checker);
  });
}

} // namespace llmc
