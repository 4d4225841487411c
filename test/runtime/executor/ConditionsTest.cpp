#include "runtime/executor/Conditions.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace llmc {
namespace {

using Kind = Command::Kind;
/// For each admitted dispatch, by its routine, those that are over before it starts.
using Order = std::map<int32_t, std::set<int32_t>>;

Order orderOf(const std::vector<Command> &commands, PassState state) {
  Order order, byStream, byEvent;
  for (const Command &command : commands) {
    std::set<int32_t> &over = byStream[command.stream];
    if (command.kind == Kind::Record) {
      byEvent[command.event] = over;
    } else if (command.kind == Kind::Wait) {
      over.insert(byEvent.at(command.event).begin(), byEvent.at(command.event).end());
    } else if (state.admits(command.when)) {
      order[command.routine] = over;
      over.insert(command.routine);
    }
  }
  return order;
}

TEST(Conditions, AdmittedCommandsKeepJustTheirOrder) {
  std::mt19937 random(1);
  const auto below = [&](int32_t limit) { return static_cast<int32_t>(random() % limit); };
  for (int trial = 0; trial < 200; ++trial) {
    Program program;
    for (int32_t index = 0, events = 0; index < 80; ++index) {
      Command &command = program.commands.emplace_back(Command{.stream = below(4)});
      if (const int32_t choice = below(3); choice == 0) {
        command.routine = index;
        command.when = static_cast<When>(below(4));
      } else {
        command.kind = choice == 1 || events == 0 ? Kind::Record : Kind::Wait;
        command.event = command.kind == Kind::Record ? events++ : below(events);
      }
    }
    const PassState state{.first = below(2) == 0, .updatePending = below(2) == 0};
    const std::vector<Command> admitted = admittedCommands(program, state);
    const Order order = orderOf(program.commands, state);
    ASSERT_EQ(std::ranges::count(admitted, Kind::Dispatch, &Command::kind), order.size());
    ASSERT_EQ(orderOf(admitted, state), order) << "trial " << trial;
  }
}

} // namespace
} // namespace llmc
