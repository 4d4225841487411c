#include "runtime/engine/StepLoop.h"

#include <cmath>

namespace llmc {
namespace {

DraftCounts draftsOf(const Job &job) {
  const SpeculativePolicy *policy = job.policy->speculative();
  return policy ? policy->counts() : DraftCounts();
}

} // namespace

StepLoop::StepLoop(Executor &executor, StepQueue &queue, Speculation speculation)
    : queue_(queue), batchSlots_(executor.artifact().maxBatch), nonFinite_(executor) {
  if (speculation.source && executor.artifact().program(Phase::Prefill))
    drafts_.emplace(std::move(speculation), executor.artifact(), costs_);
  for (StepBuilder &builder : queue.builders())
    replicas_.emplace_back(executor, builder);
}

Status StepLoop::checkFits(const Footprint &request) const {
  const StateStore &store = replicas_.front().scheduler.store();
  for (size_t group = 0; group < store.groups(); ++group)
    if (const int64_t pages = store.demand(group, request); pages > store.pool(group).capacity())
      return fail("{} beams of {} new tokens need up to {} cache positions, over the limit of {} "
                  "(--cache-tokens)",
                  request.sequences, request.length + 1 - request.promptLength, pages * kPageSize,
                  store.pool(group).capacity() * kPageSize);
  return {};
}

void StepLoop::add(RequestId id, std::unique_ptr<DecodePolicy> policy) {
  Job &job = jobs_[id] = {id, std::move(policy)};
  scoringJobs_ += job.policy->phase() == Phase::Score;
  if (const std::optional<FinishReason> reason = job.policy->finishReason())
    end(job, *reason);
  else
    waiting_.push_back(id);
}

void StepLoop::cancel(RequestId id) {
  if (const auto found = jobs_.find(id); found != jobs_.end())
    end(found->second, FinishReason::Cancelled);
}

Status StepLoop::step(const StepObserver &observe) {
  if (drafts_)
    LLMC_TRY(draft());
  // Scoring has a program of its own. While both kinds of request are open, they take turns.
  const Phase other = lastPhase_ == Phase::Score ? Phase::Prefill : Phase::Score;
  if (plan(other))
    lastPhase_ = other;
  else
    plan(lastPhase_);
  const bool hasWork = queue_.hasWork();
  if (hasWork)
    LLMC_TRY(queue_.submit(lastPhase_));
  for (const int64_t left = stepsToLeave(hasWork); queue_.inFlight() > (jobs_.empty() ? 0 : left);)
    LLMC_TRY(collect(observe));
  isIdle_ = !hasWork && queue_.inFlight() == 0;
  return {};
}

int64_t StepLoop::stepsToLeave(bool hasWork) const {
  if (!hasWork)
    return std::max<int64_t>(queue_.inFlight() - 1, 0);
  if (queue_.stages() > 1)
    return queue_.stages() - 1;
  return queue_.runsAhead() && std::ranges::none_of(replicas_, [](const Replica &replica) {
           return replica.inFlight.back().awaitsResults;
         });
}

Status StepLoop::draft() {
  for (const Replica &replica : replicas_) {
    std::vector<Job *> jobs;
    std::ranges::copy_if(replica.scheduler.members(), std::back_inserter(jobs),
                         [&](const Job *job) { return !replica.scheduler.isAway(*job); });
    drafts_->start(jobs);
  }
  return drafts_->finish();
}

bool StepLoop::plan(Phase phase) {
  const int64_t jobs = phase == Phase::Score ? scoringJobs_ : std::ssize(jobs_) - scoringJobs_;
  if (jobs == 0)
    return false;
  for (size_t index = 0; index < replicas_.size(); ++index) {
    Replica &replica = replicas_[index];
    // Each stage gets a step with its share of the sequences. While scoring takes turns with
    // generating, the steps of one kind would all go to the same first share.
    const int64_t open =
        std::min(replica.load + ceilDiv(std::ssize(waiting_), std::ssize(replicas_)), batchSlots_);
    const int64_t share = queue_.stages() > 1 && jobs == std::ssize(jobs_)
                              ? ceilDiv(open, queue_.stages())
                              : kUnbounded;
    replica.scheduler.plan(
        phase, share, [&] { return pullFor(index); }, replica.inFlight.emplace_back());
  }
  if (!queue_.hasWork())
    for (Replica &replica : replicas_)
      replica.inFlight.pop_back();
  return queue_.hasWork();
}

Job *StepLoop::popJob(std::deque<RequestId> &ids) {
  for (; !ids.empty(); ids.pop_front())
    if (const auto found = jobs_.find(ids.front()); found != jobs_.end()) {
      ids.pop_front();
      return &found->second;
    }
  return nullptr;
}

/// Each new job is dealt to the replica with the least load, until one falls to this one. Among
/// equals it goes to the one that has the most of its prompt.
Job *StepLoop::pullFor(size_t replica) {
  while (true) {
    if (Job *job = popJob(replicas_[replica].dealt))
      return job;
    Job *job = popJob(waiting_);
    if (!job)
      return nullptr;
    const auto rank = [&](size_t index) {
      StateStore &store = replicas_[index].scheduler.store();
      return std::tuple(
          replicas_[index].load,
          -store.matchLength(job->policy->scope(), Scheduler::reusableTokens(*job->policy)),
          index != replica);
    };
    size_t chosen = 0;
    for (size_t index = 1; index < replicas_.size(); ++index)
      chosen = rank(index) < rank(chosen) ? index : chosen;
    job->replica = chosen;
    replicas_[chosen].dealt.push_back(job->id);
    replicas_[chosen].load += job->policy->footprint().sequences;
  }
}

Status StepLoop::collect(const StepObserver &observe) {
  LLMC_ASSIGN(const std::span<const StepResults> results, queue_.collect());
  // A step that was queued ahead began when the one before it ended.
  const double seconds = std::min(replicas_.front().inFlight.front().age.seconds(),
                                  std::exchange(sinceCollecting_, {}).seconds());
  StepReport total;
  int64_t widest = 0;
  for (size_t index = 0; index < replicas_.size(); ++index) {
    const auto &[runs, report, awaitsResults, age] = replicas_[index].inFlight.front();
    total.phase = report.phase == Phase::Decode ? total.phase : report.phase;
    total.tokens += report.tokens;
    widest = std::max(widest, report.tokens);
    total.sequences += report.sequences;
    total.promptTokens += report.promptTokens;
    total.attendedPositions += report.attendedPositions;
    for (const AwaitedRun &run : runs)
      accept(run, results[index], total);
    replicas_[index].inFlight.pop_front();
  }
  if (total.promptTokens > 0 || total.phase == Phase::Score)
    costs_.recordPrompts(widest, seconds);
  else
    costs_.record(widest, seconds);
  if (observe)
    observe(total);
  return {};
}

void StepLoop::accept(const AwaitedRun &run, const StepResults &results, StepReport &report) {
  // A step that was queued before a stop was seen picks one token too many.
  const auto found = jobs_.find(run.id);
  if (found == jobs_.end())
    return;
  Job &job = found->second;
  --job.runsInFlight;
  if (job.runsToDrop > 0) {
    --job.runsToDrop;
    return;
  }

  StateStore &store = replicas_[*job.replica].scheduler.store();
  picks_.clear();
  for (int64_t index = 0; index < run.positions.size(); ++index) {
    const Pick &pick = picks_.emplace_back(results.at(run.place, index, run.positions.size()));
    if (results.phase == Phase::Score ? std::isfinite(pick.logprob) : pick.token != kNotFinite)
      continue;
    // The cause may be a draft that would have been rejected.
    if (SpeculativePolicy *policy = job.policy->speculative(); policy && policy->isRunningDrafts())
      return policy->withdraw(store);
    const Status failure = explainNotFinite(job, run.sequence, run.positions.begin + index);
    if (failure.kind() == ErrorKind::NotFinite && std::exchange(job.tookPrefix, false))
      return restartWithoutPrefixes(job);
    ++report.endedRequests;
    return end(job, failure);
  }
  const DraftCounts before = draftsOf(job);
  job.policy->accept(run.sequence, picks_, store);
  report.drafts.drafted += draftsOf(job).drafted - before.drafted;
  report.drafts.accepted += draftsOf(job).accepted - before.accepted;
  if (const std::optional<FinishReason> reason = job.policy->finishReason()) {
    ++report.endedRequests;
    return end(job, *reason);
  }
  if (Output output = job.policy->takeOutput(); !output.empty())
    events_.push_back({job.id, std::move(output)});
}

Status StepLoop::explainNotFinite(Job &job, int64_t sequence, int64_t position) {
  LLMC_TRY(job.policy->explainNoPick(sequence).as(ErrorKind::InvalidRequest));
  StateStore &store = replicas_[*job.replica].scheduler.store();
  const std::span sequences = job.policy->sequences();
  for (Sequence &other : sequences)
    if (&other != &sequences[sequence])
      store.release(other.state);
  SequenceState &state = sequences[sequence].state;
  const PagesByGroup freed = store.discard(state);
  PagesByGroup held = state.pages;
  for (PageList &pages : held)
    std::erase(pages, 0);
  store.release(state);
  // Only the first replica's cache is on this rank.
  return *job.replica == 0 ? nonFinite_.explain(position, held, freed)
                           : nonFinite_.explain(position, {}, {});
}

/// On a GPU a NaN also spoils the tokens before it in its step, since their weight of 0 does not
/// hide it. So the fault may be that of the request which left the prefix.
void StepLoop::restartWithoutPrefixes(Job &job) {
  Replica &replica = replicas_[*job.replica];
  replica.scheduler.remove(job);
  replica.dealt.push_front(job.id);
  job.policy->askAgain();
  job.runsToDrop = job.runsInFlight;
  job.distrustsPrefixes = true;
  job.cachedTokens = 0;
}

void StepLoop::end(Job &job, const Result<FinishReason> &reason) {
  const Footprint &footprint = job.policy->footprint();
  Event &event = events_.emplace_back(Event{job.id, job.policy->takeOutput()});
  if (reason.ok())
    event.end.emplace(Ending{*reason, footprint.promptLength, job.cachedTokens.value_or(0),
                             drafts_ ? std::optional(draftsOf(job)) : std::nullopt});
  else
    event.end.emplace(reason.status());
  if (job.replica) {
    replicas_[*job.replica].scheduler.remove(job);
    replicas_[*job.replica].load -= footprint.sequences;
  }
  scoringJobs_ -= job.policy->phase() == Phase::Score;
  jobs_.erase(event.id);
}

int64_t StepLoop::matchLength(PrefixScope scope, std::span<const int32_t> tokens) {
  return replicas_.front().scheduler.store().matchLength(scope, tokens);
}

EngineLoad StepLoop::load() const {
  EngineLoad load;
  for (const Replica &replica : replicas_) {
    load.runningRequests += replica.scheduler.runningJobs();
    load.evictions += replica.scheduler.evictions();
    for (size_t group = 0; group < replica.scheduler.store().groups(); ++group) {
      const PagePool &pool = replica.scheduler.store().pool(group);
      load.pages += pool.capacity();
      load.pagesInUse += pool.capacity() - pool.available();
    }
  }
  return load;
}

} // namespace llmc
