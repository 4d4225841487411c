#include "runtime/engine/Scheduler.h"

namespace llmc {

Scheduler::Scheduler(const Executor &executor, StepBuilder &builder)
    : builder_(builder), pool_(executor.cachePages()) {
  for (int32_t batchSlot = executor.artifact().maxBatch; batchSlot-- > 0;)
    freeBatchSlots_.push_back(batchSlot);
}

int64_t Scheduler::room() const {
  return std::max(builder_.room(Phase::Prefill), builder_.room(Phase::Decode));
}

PlannedStep Scheduler::plan(const std::function<Job *()> &pull) {
  // A job whose last pick is queued makes way now, a step before that pick is read.
  for (Member &member : members_)
    if (!member.job->needsSteps())
      unseat(member);
  std::erase_if(members_, [](const Member &member) { return !member.job->needsSteps(); });

  PlannedStep step;
  bool complete = true;
  for (size_t index = 0; complete && room() > 0; ++index) {
    if (index == members_.size()) {
      Job *job = freeBatchSlots_.empty() ? nullptr : pull();
      if (!job)
        break;
      members_.push_back({job});
    }
    Member &member = members_[index];
    if (member.batchSlots.empty() && !admit(member))
      break;
    for (int64_t beam = 0; complete && beam < std::ssize(member.job->sequences()); ++beam)
      complete = schedule(index, beam, step);
  }

  const StepSizes &sizes = builder_.sizes();
  step.report.phase = builder_.decodes() ? Phase::Decode : Phase::Prefill;
  step.report.tokens = sizes.tokens;
  step.report.sequences = sizes.sequences;
  return step;
}

bool Scheduler::admit(Member &member) {
  const Job &job = *member.job;
  if (std::ssize(freeBatchSlots_) < job.batchSlotsNeeded())
    return false;
  // Leaves each running sequence its next page, or this job would be evicted straight away.
  int64_t spare = 0;
  for (const Member &other : members_)
    if (pagesFor(other.job->length()) < pagesFor(other.job->maxCached()))
      spare += std::ssize(other.batchSlots);
  if (pool_.available() < job.pagesAt(job.length()) + spare)
    return false;
  // An eviction leaves too few pages for its victim to return in the same step, so by now the
  // victim's last pick has arrived, and it needs nothing from its old batch slot.
  assert(member.job->sequences().front().picksInFlight == 0);
  member.batchSlots.assign(freeBatchSlots_.rbegin(),
                           freeBatchSlots_.rbegin() + job.batchSlotsNeeded());
  freeBatchSlots_.resize(freeBatchSlots_.size() - job.batchSlotsNeeded());
  return true;
}

void Scheduler::unseat(Member &member) {
  member.job->evict(pool_);
  freeBatchSlots_.insert(freeBatchSlots_.end(), member.batchSlots.rbegin(),
                         member.batchSlots.rend());
  member.batchSlots.clear();
}

void Scheduler::remove(const Job &job) {
  const auto member = std::find_if(members_.begin(), members_.end(),
                                   [&](const Member &other) { return other.job == &job; });
  if (member == members_.end())
    return;
  unseat(*member);
  members_.erase(member);
}

bool Scheduler::makeAvailable(int64_t pages, size_t index) {
  for (size_t victim = members_.size() - 1; victim > index && pool_.available() < pages; --victim)
    unseat(members_[victim]);
  return pool_.available() >= pages;
}

bool Scheduler::schedule(size_t index, int64_t beam, PlannedStep &step) {
  Job &job = *members_[index].job;
  Sequence &sequence = job.sequences()[beam];
  if (sequence.cached == sequence.length())
    return true; // A beam that waits for its fellows.
  if (room() == 0)
    return false;
  if (beam > 0 && sequence.cached == 0) {
    // After an eviction, the first beam has just computed the prompt for them all.
    pool_.share(sequence.pages, 0, std::span(job.sequences()[0].pages).first(job.commonPages()));
    sequence.cached = job.commonPages() * kPageSize;
  }

  const int64_t begin = sequence.cached, end = std::min(sequence.length(), begin + room());
  const bool copiesOnWrite = begin % kPageSize != 0 && pool_.isShared(sequence.pages.back());
  if (!makeAvailable(pagesFor(end) - std::ssize(sequence.pages) + copiesOnWrite, index))
    return false;
  if (copiesOnWrite) {
    const int32_t original = sequence.pages.back();
    pool_.replace(sequence.pages.back());
    builder_.copyPage(sequence.pages.back(), original);
  }
  pool_.grow(sequence.pages, end);
  sequence.cached = end;

  StepRow row{members_[index].batchSlots[sequence.batchSlotIndex], sequence.tokens, begin, end,
              sequence.pages};
  if (end == sequence.length()) {
    row.pick = job.sampling(beam, row.batchSlot);
    if (!std::exchange(sequence.batchSlotHasSeenTokens, true))
      row.seenTokens = sequence.seen;
    job.listBans(beam, bans_);
    row.bans = bans_;
    step.picks.push_back({builder_.sizes().sequences, job.place(), beam});
    step.awaitsPicks |= job.awaitsPicks();
    if (!job.usesBeams())
      ++sequence.picksInFlight;
  }
  builder_.add(row);
  step.report.promptTokens += std::max<int64_t>(std::min(end, job.promptLength()) - begin, 0);
  step.report.attendedPositions += end;
  return row.pick.has_value();
}

} // namespace llmc
