#include "runtime/engine/Scheduler.h"

namespace llmc {

Scheduler::Scheduler(const Executor &executor, StepBuilder &builder)
    : builder_(builder), store_(executor.artifact().stateGroups, executor.pools(),
                                executor.artifact().largestStep(Use::Serving).tokens),
      hasStages_(executor.artifact().mesh.stages() > 1) {
  for (int32_t slot = executor.artifact().maxBatch; slot-- > 0;)
    freeBatchSlots_.push_back(slot);
}

void Scheduler::plan(Phase phase, int64_t sequences, const std::function<Job *()> &pull,
                     PlannedStep &step) {
  // A job whose last run is queued makes way now, a step before its result is read. It keeps its
  // state until then, as a result that is not finite is explained from that.
  std::erase_if(members_, [&](Job *job) {
    if (isAway(*job))
      return false;
    job->policy->settle(store_);
    if (!job->policy->needsSteps())
      freeBatchSlots(*job);
    return !job->policy->needsSteps();
  });

  constexpr std::chrono::milliseconds kPatience{1};
  deadline_ = std::chrono::steady_clock::now() + kPatience;
  for (size_t index = 0; builder_.room(phase) > 0 && builder_.sizes().sequences < sequences;
       ++index) {
    if (index == members_.size()) {
      Job *job = freeBatchSlots_.empty() ? nullptr : pull();
      if (!job)
        break;
      members_.push_back(job);
    }
    Job &job = *members_[index];
    const bool runsNow = job.policy->phase() == phase;
    if (job.batchSlots.empty() && !(runsNow && admit(job)))
      break;
    if (runsNow && !isAway(job) && !scheduleJob(index, step))
      break;
  }

  step.report.phase = phase == Phase::Prefill && builder_.decodes() ? Phase::Decode : phase;
  step.report.tokens = builder_.sizes().tokens;
  step.report.sequences = builder_.sizes().sequences;
}

int64_t Scheduler::runningJobs() const {
  return std::ranges::count_if(members_, [](const Job *job) { return !job->batchSlots.empty(); });
}

std::span<const int32_t> Scheduler::reusableTokens(DecodePolicy &policy) {
  const std::span sequences = policy.sequences();
  const int64_t count =
      sequences.size() > 1 ? policy.footprint().promptLength : policy.wanted(0).begin;
  return std::span(sequences.front().tokens).first(policy.reusesPrefix() ? count : 0);
}

bool Scheduler::admit(Job &job) {
  DecodePolicy &policy = *job.policy;
  Footprint now = policy.footprint();
  // A pick that is on its way is fed forward only through the batch slot that made it.
  if (std::ssize(freeBatchSlots_) < now.sequences || job.runsInFlight > 0)
    return false;

  // Leaves each running sequence its next page, or this job would be evicted straight away.
  int64_t spare = 0;
  for (Job *other : members_)
    if (pagesFor(other->policy->sequences().front().state.length) <
        pagesFor(other->policy->footprint().length))
      spare += std::ssize(other->batchSlots);
  SequenceState &state = policy.sequences().front().state;
  if (policy.reusesPrefix() && !job.distrustsPrefixes)
    store_.match(state, policy.scope(), reusableTokens(policy));
  now.length = policy.wanted(0).end;
  if (!store_.hasRoomFor(now, state, spare)) {
    store_.release(state);
    return false;
  }
  job.batchSlots.assign(freeBatchSlots_.rbegin(), freeBatchSlots_.rbegin() + now.sequences);
  freeBatchSlots_.resize(freeBatchSlots_.size() - now.sequences);
  job.tookPrefix |= state.length > 0;
  job.cachedTokens = job.cachedTokens.value_or(state.length);
  return true;
}

void Scheduler::freeBatchSlots(Job &job) {
  freeBatchSlots_.insert(freeBatchSlots_.end(), job.batchSlots.rbegin(), job.batchSlots.rend());
  job.batchSlots.clear();
}

void Scheduler::evict(Job &job) {
  for (Sequence &sequence : job.policy->sequences()) {
    store_.release(sequence.state);
    sequence.slotHasSeenTokens = false;
  }
  freeBatchSlots(job);
}

void Scheduler::remove(Job &job) {
  // A job that failed may have run a token that it never got.
  for (Sequence &sequence : job.policy->sequences())
    if (sequence.state.length <= std::ssize(sequence.tokens))
      store_.commit(sequence.state, sequence.tokens);
  evict(job);
  std::erase(members_, &job);
}

bool Scheduler::scheduleJob(size_t index, PlannedStep &step) {
  DecodePolicy &policy = *members_[index]->policy;
  if (!policy.isReadyBy(deadline_))
    return true;
  const std::span sequences = policy.sequences();
  if (sequences.size() > 1 && sequences[1].state.length == 0) {
    // After an eviction, the first sequence computes the prompt for them all.
    const int64_t prompt = policy.footprint().promptLength;
    if (sequences[0].state.length < prompt)
      return scheduleRun(index, 0, {prompt, prompt}, step);
    for (Sequence &other : sequences.subspan(1))
      store_.fork(sequences[0].state, other.state, 0);
  }
  for (int64_t number = 0; number < std::ssize(sequences); ++number)
    if (const PositionRange wanted = policy.wanted(number);
        sequences[number].state.length < wanted.end && !scheduleRun(index, number, wanted, step))
      return false;
  return true;
}

int64_t Scheduler::fitDrafts(const SpeculativePolicy &policy, int64_t end) const {
  const int64_t plainEnd = policy.wanted(0).end - policy.drafts();
  if (const int64_t sets = policy.tokenSetsPerDraft(); sets > 0)
    end = std::min(end, plainEnd + builder_.spareTokenSets() / sets);
  return store_.canReserve(policy.sequence().state, end) ? end : std::min(end, plainEnd);
}

bool Scheduler::scheduleRun(size_t index, int64_t number, PositionRange wanted, PlannedStep &step) {
  Job &job = *members_[index];
  DecodePolicy &policy = *job.policy;
  Sequence &sequence = policy.sequences()[number];
  const int64_t begin = sequence.state.length;
  int64_t end = std::min(wanted.end, begin + builder_.room(policy.phase()));
  if (policy.phase() == Phase::Prefill)
    end = std::min(end, wanted.begin + builder_.roomForPicks());
  if (const SpeculativePolicy *speculative = policy.speculative();
      speculative && speculative->drafts() > 0)
    end = fitDrafts(*speculative, end);
  end = store_.nextStop(sequence.state, end);
  if (end == begin)
    return false;

  for (size_t victim = members_.size() - 1; !store_.canReserve(sequence.state, end); --victim) {
    if (victim == index || isAway(*members_[victim]))
      return false;
    evictions_ += !members_[victim]->batchSlots.empty();
    evict(*members_[victim]);
  }
  store_.reserve(sequence.state, end, builder_.pageCopies());

  PickPlan plan;
  const PositionRange asked{wanted.begin, end};
  if (asked.size() > 0)
    policy.ask(number, asked, plan);
  if (!plan.picks.empty() && !std::exchange(sequence.slotHasSeenTokens, true))
    plan.last.seen = sequence.seen;
  const ResultPlace place = builder_.add({job.batchSlots[sequence.slotIndex], sequence.tokens,
                                          sequence.state, plan, policy.scope().adapter});
  if (asked.size() > 0) {
    step.runs.push_back({job.id, number, asked, place});
    step.awaitsResults |= policy.awaitsResults();
    ++job.runsInFlight;
  }
  step.report.promptTokens +=
      std::max<int64_t>(std::min(end, policy.footprint().promptLength) - begin, 0);
  step.report.attendedPositions += end;
  return true;
}

} // namespace llmc
