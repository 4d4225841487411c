// Plays a program through at the problem's rates.
#include "compiler/Transforms/Placement/Streams.h"

#include <map>

namespace llmc::placement {
namespace {

double secondsOf(const Step &step, const Problem &problem, const Plan &plan) {
  const Rates &rates = problem.rates;
  switch (step.kind) {
  case Step::Kind::Work:
    return problem.programs.front()[step.index].seconds;
  case Step::Kind::AdamW:
    return static_cast<double>(step.operands[kMaster].bytes) / sizeof(float) *
           updateTraffic(plan.packs[step.index].type) /
           (step.stream == kHostStream ? rates.host : rates.memory);
  case Step::Kind::Copy:
    return step.operands.front().bytes / rates.link;
  case Step::Kind::SquareSum:
  case Step::Kind::Clear:
    return step.operands.front().bytes / rates.memory;
  case Step::Kind::Record:
  case Step::Kind::Wait:
    break;
  }
  return 0;
}

} // namespace

double predictSeconds(const Problem &problem, const Plan &plan, const Streams &streams) {
  const PassState state{.first = true, .updatePending = true};
  std::array<double, kStreamCount> clocks = {};
  std::map<int32_t, double> events;
  for (const Step &step : streams.steps) {
    double &clock = clocks[step.stream];
    if (step.kind == Step::Kind::Record)
      events[step.index] = clock;
    else if (step.kind == Step::Kind::Wait)
      clock = std::max(clock, events[step.index]);
    else if (state.admits(step.when))
      clock += secondsOf(step, problem, plan);
  }
  // What stays on the device is updated after the step.
  double seconds = std::ranges::max(clocks);
  for (const Pack &pack : plan.packs)
    if (pack.learns() && pack.tier == Tier::Device)
      seconds +=
          (pack.bytes(kGradient) + pack.elements * updateTraffic(pack.type)) / problem.rates.memory;
  return seconds;
}

} // namespace llmc::placement
