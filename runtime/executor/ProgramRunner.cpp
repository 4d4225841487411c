#include "runtime/executor/ProgramRunner.h"

#include "runtime/base/Stopwatch.h"
#include "runtime/device/Binding.h"
#include "runtime/executor/Conditions.h"

namespace llmc {
namespace {

SymbolValues symbolsFor(RowKind kind, const StepSizes &sizes) {
  return {sizes.rows(kind), sizes.sequences, sizes.context};
}

/// The least of `bounds` that holds `size`, or `size` itself if none does.
int64_t boundFor(const std::vector<int64_t> &bounds, int64_t size) {
  const auto bound = std::ranges::lower_bound(bounds, size);
  return bound == bounds.end() ? size : *bound;
}

std::vector<int64_t> switchesOf(const Artifact &artifact, const Program &program, RowKind kind) {
  std::set<int64_t> switches{kUnbounded};
  for (const Command &command : program.commands)
    if (command.runsRoutine() && command.rows == kind)
      for (const Variant &variant : artifact.routines[command.routine].variants)
        if (program.phase == Phase::Decode || !variant.decodeOnly)
          switches.insert(variant.maxRows);
  return {switches.begin(), switches.end()};
}

template <typename Visit>
void forEachContextExtent(const Variant &variant, Visit visit) {
  const auto consider = [&](const Extent &extent) {
    if (std::ranges::count(extent.terms, Symbol::Context, &Extent::Term::symbol) > 0)
      visit(extent);
  };
  for (const Launch &launch : variant.launches) {
    std::ranges::for_each(launch.grid, consider);
    std::ranges::for_each(launch.arguments, consider, &Argument::extent);
  }
}

std::set<std::pair<int32_t, RowKind>> contextUsersOf(const Artifact &artifact,
                                                     const Program &program) {
  std::set<std::pair<int32_t, RowKind>> users;
  for (const Command &command : program.commands)
    if (command.runsRoutine())
      for (const Variant &variant : artifact.routines[command.routine].variants)
        forEachContextExtent(variant,
                             [&](const Extent &) { users.emplace(command.routine, command.rows); });
  return users;
}

} // namespace

ProgramRunner::ProgramRunner(const Artifact &artifact, const Program &program,
                             const ModelMemory &memory, Device &device)
    : artifact_(artifact), program_(program), memory_(memory), device_(device),
      tokenSwitches_(switchesOf(artifact, program, RowKind::Tokens)),
      sequenceSwitches_(switchesOf(artifact, program, RowKind::Sequences)),
      pickSwitches_(switchesOf(artifact, program, RowKind::Picks)),
      contextUsers_(contextUsersOf(artifact, program)),
      conditional_(std::ranges::any_of(
          program.commands, [](const Command &command) { return command.when != When::Always; })) {}

StepSizes ProgramRunner::paddedSizes(const StepSizes &live) const {
  if (!device_.needsFixedSizes())
    return live;
  const int64_t sequences = boundFor(program_.sequenceBuckets, live.sequences);
  return {program_.phase == Phase::Decode ? sequences
                                          : boundFor(program_.tokenBuckets, live.tokens),
          sequences, boundFor(program_.contextBuckets, live.context),
          // Fewer picks than sequences would only make more graphs.
          boundFor(program_.pickBuckets, std::max(live.picks, sequences))};
}

Status ProgramRunner::checkSizes(const StepSizes &padded) const {
  const StepSizes most = program_.largestStep();
  if (padded.tokens > most.tokens || padded.sequences > most.sequences ||
      padded.context > most.context || padded.picks > most.picks)
    return fail("a step of {} tokens in {} sequences of up to {} positions exceeds the compiled "
                "limits of {}, {} and {}",
                padded.tokens, padded.sequences, padded.context, most.tokens, most.sequences,
                most.context);
  return {};
}

Status ProgramRunner::run(const StepSizes &padded, PassState state) {
  LLMC_TRY(checkSizes(padded));
  const std::pair key(keyFor(padded), conditional_ ? state : PassState{.pass = state.pass});
  auto found = steps_.find(key);
  if (found == steps_.end()) {
    LLMC_TRY(makeRoom());
    Result<PreparedStep> prepared = prepare(padded, state);
    // The other steps may hold the memory that this one lacks. On a mesh they must stay: NCCL needs
    // all ranks to capture a graph together.
    if (!prepared.ok() && !steps_.empty() && device_.ranks().count() == 1) {
      LLMC_TRY(device_.synchronize());
      steps_.clear();
      prepared = prepare(padded, state);
    }
    LLMC_TRY(prepared.status());
    found = steps_.emplace(key, *std::move(prepared)).first;
  }

  PreparedStep &step = found->second;
  if (step.sizes != padded) {
    step.sizes = padded;
    for (size_t index = 0; index < step.commands.size(); ++index)
      if (step.commands[index].launch)
        resize(step.commands[index], symbolsFor(step.rowKinds[index], padded));
  }
  step.lastRun = ++runs_;
  return step.executable->launch();
}

Result<std::vector<double>> ProgramRunner::runTimed(const StepSizes &padded, PassState state) {
  LLMC_TRY(checkSizes(padded));
  if (timed_.empty() || timed_.front().sizes != padded || timed_.front().pass != state.pass) {
    std::vector<PreparedStep> steps;
    for (const Command &command : program_.commands) {
      LLMC_ASSIGN(steps.emplace_back(), prepareAlone(command, padded, state.pass));
    }
    timed_ = std::move(steps);
  }

  LLMC_TRY(device_.synchronize());
  std::vector<double> seconds;
  for (const PreparedStep &step : timed_) {
    if (!state.admits(program_.commands[seconds.size()].when)) {
      seconds.push_back(0);
      continue;
    }
    const Stopwatch watch;
    if (step.executable) {
      LLMC_TRY(step.executable->launch());
      LLMC_TRY(device_.synchronize());
    }
    seconds.push_back(watch.seconds());
  }
  return seconds;
}

int64_t ProgramRunner::contextDependentSum(const StepSizes &sizes) const {
  int64_t sum = 0;
  for (const auto &[routine, rows] : contextUsers_) {
    const SymbolValues symbols = symbolsFor(rows, sizes);
    forEachContextExtent(
        artifact_.routines[routine].select(symbols.rows, program_.phase == Phase::Decode),
        [&](const Extent &extent) { sum += extent.evaluate(symbols); });
  }
  return sum;
}

StepSizes ProgramRunner::keyFor(const StepSizes &sizes) const {
  // No size falls as the context grows. So contexts with equal sums have equal launches, and most
  // do: a grid soon reaches its limit.
  if (device_.needsFixedSizes())
    return {sizes.tokens, sizes.sequences, contextDependentSum(sizes), sizes.picks};
  return {boundFor(tokenSwitches_, sizes.tokens), boundFor(sequenceSwitches_, sizes.sequences),
          kUnbounded, boundFor(pickSwitches_, sizes.picks)};
}

Status ProgramRunner::bind(const Command &command, PreparedStep &step) const {
  std::vector<DeviceAddress> operands;
  operands.reserve(command.operands.size());
  for (const BufferRef &buffer : command.operands)
    operands.push_back(memory_.address(buffer, step.pass));

  const size_t first = step.commands.size();
  if (command.runsRoutine()) {
    const bool onHost = command.kind == Command::Kind::HostTask;
    const DispatchAddresses addresses{operands, memory_.scratch(command),
                                      onHost ? 0 : memory_.counters(command.stream)};
    const SymbolValues symbols = symbolsFor(command.rows, step.sizes);
    const Variant &variant =
        artifact_.routines[command.routine].select(symbols.rows, program_.phase == Phase::Decode);
    LLMC_TRY(bindVariant(device_, variant, addresses, symbols, step.commands));
  } else if (command.kind == Command::Kind::Copy) {
    step.commands.push_back(
        {.arguments = {operands[0], operands[1], static_cast<uint64_t>(command.bytes)}});
  } else if (command.kind == Command::Kind::Clear) {
    step.commands.push_back({.arguments = {operands[0], static_cast<uint64_t>(command.bytes)}});
  } else {
    step.commands.emplace_back();
  }

  for (BoundCommand &bound : std::span(step.commands).subspan(first)) {
    bound.kind = command.kind;
    bound.stream = command.stream;
    bound.event = command.event;
  }
  step.rowKinds.resize(step.commands.size(), command.rows);
  return {};
}

Result<ProgramRunner::PreparedStep> ProgramRunner::prepare(const StepSizes &sizes,
                                                           PassState state) const {
  PreparedStep step{.sizes = sizes, .pass = state.pass};
  for (const Command &command :
       conditional_ ? admittedCommands(program_, state) : program_.commands)
    LLMC_TRY(bind(command, step));
  // Moving the step later leaves the elements of `commands`, which the device borrows, in place.
  LLMC_ASSIGN(step.executable, device_.prepare(step.commands));
  return step;
}

/// A program's own order respects its events, so one stream does without them.
Result<ProgramRunner::PreparedStep>
ProgramRunner::prepareAlone(const Command &command, const StepSizes &sizes, int64_t pass) const {
  PreparedStep step{.sizes = sizes, .pass = pass};
  if (command.kind == Command::Kind::Record || command.kind == Command::Kind::Wait)
    return step;
  LLMC_TRY(bind(command, step));
  for (BoundCommand &bound : step.commands)
    bound.stream = 0;
  LLMC_ASSIGN(step.executable, device_.prepare(step.commands));
  return step;
}

Status ProgramRunner::makeRoom() {
  if (steps_.size() < kMaxPreparedSteps * memory_.plan().passes)
    return {};
  // Even the oldest may still be queued.
  LLMC_TRY(device_.synchronize());
  steps_.erase(
      std::ranges::min_element(steps_, {}, [](const auto &entry) { return entry.second.lastRun; }));
  return {};
}

} // namespace llmc
