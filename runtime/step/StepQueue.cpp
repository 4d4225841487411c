#include "runtime/step/StepQueue.h"

#include "runtime/collectives/Channels.h"

namespace llmc {
namespace {

bool isBusy(const StepBuilder &builder) { return builder.sizes().tokens > 0; }

/// The program and the sizes that hold the steps of all `builders`.
std::pair<Phase, StepSizes> commonStep(std::span<const StepBuilder> builders, Phase phase) {
  StepSizes most;
  for (const StepBuilder &builder : builders)
    most = {std::max(most.tokens, builder.sizes().tokens),
            std::max(most.sequences, builder.sizes().sequences),
            std::max(most.context, builder.sizes().context),
            std::max(most.picks, builder.sizes().picks)};
  const bool decodes =
      phase == Phase::Prefill && std::ranges::all_of(builders, &StepBuilder::decodes);
  return {decodes ? Phase::Decode : phase, most};
}

} // namespace

StepQueue::StepQueue(Executor &executor, std::unique_ptr<StepRunner> runner, bool together)
    : executor_(executor), ranks_(executor.ranks()),
      ranksPerReplica_(ranks_.count() / ranks_.mesh().replicas()), together_(together),
      runner_(std::move(runner)) {
  for (int64_t replica = 0; ranks_.leads() && replica < ranks_.mesh().replicas(); ++replica)
    builders_.emplace_back(executor, together);
  results_.resize(builders_.size());
}

Result<std::unique_ptr<StepQueue>> StepQueue::create(Executor &executor) {
  LLMC_ASSIGN(auto runner, StepRunner::create(executor));
  LLMC_ASSIGN(const ChannelUses channels, channelsOf(executor.artifact(), Use::Serving));
  const AxisSet batch = executor.artifact().mesh.axesNamed(kBatchAxis);
  const bool together = std::ranges::any_of(
      channels, [&](const auto &channel) { return (channel.first.axes & batch) != 0; });
  return std::unique_ptr<StepQueue>(new StepQueue(executor, std::move(runner), together));
}

bool StepQueue::hasWork() const { return std::ranges::any_of(builders_, isBusy); }

void StepQueue::startMessage(Signal signal) {
  message_.clear();
  append(message_, signal);
}

void StepQueue::sendToReplica(int64_t replica, bool isIdle) const {
  // Later stages may be at earlier steps, which is no reason to wait. If they are idle, a long
  // message must arrive now: this rank's next wait is for its GPU, which waits for them.
  for (int64_t member = replica == 0 ? 1 : 0; member < ranksPerReplica_; ++member)
    if (isIdle || member < ranks_.mesh().ranksPerStage())
      ranks_.send(replica * ranksPerReplica_ + member, message_);
    else
      ranks_.post(replica * ranksPerReplica_ + member, message_);
}

Status StepQueue::reply() {
  LLMC_TRY(runner_->collect(message_));
  if (ranks_.speaks() && stages() > 1)
    ranks_.post(0, message_);
  else if (ranks_.speaks())
    ranks_.send(0, message_);
  return {};
}

Status StepQueue::submit(Phase phase) {
  auto &runs = inFlight_.emplace_back(builders_.size());
  auto step = commonStep(builders_, phase);
  // This rank's own step comes last, as on the CPU it runs at once.
  for (int64_t replica = std::ssize(builders_); replica-- > 0;) {
    StepBuilder &builder = builders_[replica];
    if (!together_ && !isBusy(builder))
      continue;
    if (!together_)
      step = commonStep({&builder, 1}, phase);
    runs[replica] = step.first;
    startMessage(Signal::Submit);
    builder.finish(step.first, executor_.paddedSizes(step.first, step.second), message_);
    sendToReplica(replica, /*isIdle=*/inFlight_.size() == 1);
  }
  return runs[0] ? runner_->submit(std::span(message_).subspan(sizeof(Signal))) : Status();
}

Result<std::span<const StepResults>> StepQueue::collect() {
  const auto runs = std::move(inFlight_.front());
  inFlight_.pop_front();
  startMessage(Signal::Collect);
  for (int64_t replica = 0; replica < std::ssize(runs); ++replica)
    if (runs[replica] && runsAhead())
      sendToReplica(replica);
  for (int64_t replica = 0; replica < std::ssize(runs); ++replica) {
    if (!runs[replica])
      continue;
    if (replica == 0)
      LLMC_TRY(runner_->collect(message_));
    if (const int64_t speaker = ranks_.speakerOf(replica); speaker != 0)
      ranks_.receive(speaker, message_);
    results_[replica] = builders_[replica].read(*runs[replica], message_);
  }
  return results_;
}

void StepQueue::release(const Status &outcome) {
  startMessage(outcome.ok() ? Signal::Succeeded : Signal::Failed);
  for (const char character : outcome.ok() ? std::string() : outcome.message())
    append(message_, character);
  for (int64_t replica = 0; replica < std::ssize(builders_); ++replica)
    sendToReplica(replica);
  if (!outcome.ok())
    std::ignore = runner_->reset();
}

Status StepQueue::follow() {
  while (true) {
    ranks_.receive(0, message_);
    std::span<const std::byte> rest = message_;
    switch (take<Signal>(rest)) {
    case Signal::Submit:
      LLMC_TRY(runner_->submit(rest));
      // The step is over, and a request for its results would queue behind the next.
      if (!runsAhead())
        LLMC_TRY(reply());
      break;
    case Signal::Collect:
      LLMC_TRY(reply());
      break;
    case Signal::Succeeded:
      return {};
    case Signal::Failed:
      std::ignore = runner_->reset();
      return Status::failure({reinterpret_cast<const char *>(rest.data()), rest.size()});
    }
  }
}

} // namespace llmc
