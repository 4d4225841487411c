#include "runtime/executor/Conditions.h"

#include "runtime/artifact/Limits.h"

#include <map>

namespace llmc {
namespace {

using Kind = Command::Kind;
/// For each stream, one past the number of an admitted command on it, or 0.
using Clock = std::array<int32_t, limits::kStreams>;

void advance(Clock &clock, const Clock &other) {
  for (size_t stream = 0; stream < clock.size(); ++stream)
    clock[stream] = std::max(clock[stream], other[stream]);
}

struct Admitted {
  const Command *command;
  Clock overAfter;
  std::vector<int32_t> waits; ///< For admitted commands, whose numbers serve as events.
  bool isAwaited = false;
};

} // namespace

std::vector<Command> admittedCommands(const Program &program, PassState state) {
  std::vector<Admitted> admitted;
  // By stream: what the program's events ask for, and what the new ones give so far.
  std::array<Clock, limits::kStreams> asked = {}, given = {};
  std::map<int32_t, Clock> events;
  for (const Command &command : program.commands) {
    Clock &needed = asked[command.stream], &known = given[command.stream];
    if (command.kind == Kind::Record) {
      events[command.event] = needed;
    } else if (command.kind == Kind::Wait) {
      advance(needed, events[command.event]);
    } else if (state.admits(command.when)) {
      // The latest first, since waiting for it often covers the others.
      Clock times = needed;
      std::ranges::sort(times, std::greater());
      std::vector<int32_t> waits;
      for (const int32_t time : times)
        if (time > 0 && time > known[admitted[time - 1].command->stream]) {
          waits.push_back(time - 1);
          admitted[time - 1].isAwaited = true;
          advance(known, admitted[time - 1].overAfter);
        }
      needed[command.stream] = known[command.stream] = static_cast<int32_t>(admitted.size() + 1);
      admitted.push_back({&command, known, std::move(waits)});
    }
  }

  std::vector<Command> commands;
  for (int32_t number = 0; number < std::ssize(admitted); ++number) {
    const Command &command = *admitted[number].command;
    for (const int32_t event : admitted[number].waits)
      commands.push_back({.kind = Kind::Wait, .stream = command.stream, .event = event});
    commands.push_back(command);
    if (admitted[number].isAwaited)
      commands.push_back({.kind = Kind::Record, .stream = command.stream, .event = number});
  }
  return commands;
}

} // namespace llmc
