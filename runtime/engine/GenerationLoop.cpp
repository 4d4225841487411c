#include "runtime/engine/GenerationLoop.h"

namespace llmc {

GenerationLoop::GenerationLoop(Executor &executor, StepQueue &queue, GenerationClient &client,
                               const Tokenizer *tokenizer)
    : artifact_(executor.artifact()), queue_(queue), client_(client), tokenizer_(tokenizer),
      nonFinite_(executor) {
  for (StepBuilder &builder : queue.builders())
    replicas_.push_back({Scheduler(executor, builder)});
}

Status GenerationLoop::run() {
  while (!inputEnded_ || !open_.empty()) {
    if (client_.cancelled())
      return {};
    const bool canRunAhead = plan() && queue_.runsAhead();
    const bool hasWork = queue_.hasWork();
    assert(hasWork || queue_.inFlight() > 0 || open_.empty() || open_.front().answer);
    if (hasWork)
      LLMC_TRY(queue_.submit(Phase::Prefill));
    while (queue_.inFlight() > (hasWork && canRunAhead ? 1 : 0))
      LLMC_TRY(collect());
    deliver();
  }
  for (Replica &replica : replicas_)
    assert(replica.scheduler.pool().available() == replica.scheduler.pool().capacity());
  return {};
}

bool GenerationLoop::plan() {
  bool awaitsPicks = false;
  for (Replica &replica : replicas_) {
    replica.inFlight.push_back(replica.scheduler.plan([&] { return pullFor(replica); }));
    awaitsPicks |= replica.inFlight.back().awaitsPicks;
  }
  if (!queue_.hasWork())
    for (Replica &replica : replicas_)
      replica.inFlight.pop_back();
  return !awaitsPicks;
}

/// Each new job is dealt to the replica with the least load, until one falls to `replica`.
Job *GenerationLoop::pullFor(Replica &replica) {
  while (replica.dealt.empty()) {
    Job *job = pull();
    if (!job)
      return nullptr;
    Replica &lightest = *std::ranges::min_element(replicas_, {}, &Replica::load);
    Replica &chosen = lightest.load < replica.load ? lightest : replica;
    chosen.dealt.push_back(job);
    chosen.load += job->batchSlotsNeeded();
  }
  Job *job = replica.dealt.front();
  replica.dealt.pop_front();
  return job;
}

Job *GenerationLoop::pull() {
  while (!inputEnded_ && std::ssize(open_) < maxOpenRequests(artifact_) &&
         (open_.empty() || client_.ready())) {
    std::optional<Result<Request>> request = client_.next();
    inputEnded_ = !request;
    if (inputEnded_)
      break;
    Result<std::unique_ptr<Job>> job =
        request->ok() ? Job::create(answered_ + std::ssize(open_), *std::move(*request), artifact_,
                                    replicas_.front().scheduler.pool(), tokenizer_)
                      : request->status();
    if (!job.ok())
      open_.emplace_back().answer.emplace(job.status());
    else if ((*job)->finished())
      open_.emplace_back().answer.emplace((*job)->completion());
    else
      return open_.emplace_back(OpenRequest{*std::move(job)}).job.get();
  }
  return nullptr;
}

Status GenerationLoop::collect() {
  LLMC_ASSIGN(const std::span<const StepResults> results, queue_.collect());
  StepReport total{.phase = Phase::Decode};
  for (size_t index = 0; index < replicas_.size(); ++index) {
    Replica &replica = replicas_[index];
    total.add(replica.inFlight.front().report);
    for (const Pick &pick : replica.inFlight.front().picks)
      total.endedRequests += accept(pick, results[index], replica);
    replica.inFlight.pop_front();
  }
  client_.stepped(total);
  return {};
}

bool GenerationLoop::accept(const Pick &pick, const StepResults &results, Replica &replica) {
  // A step that was queued before a stop was seen picks one token too many.
  if (pick.place < answered_ || !open_[pick.place - answered_].job)
    return false;
  OpenRequest &request = open_[pick.place - answered_];
  Job &job = *request.job;
  const std::span<const Candidate> row = results.candidates.subspan(pick.row * kMaxCandidates);
  if ((job.usesBeams() ? row.front().token : results.picked[pick.row]) == kNotFinite) {
    request.answer.emplace(explainNoPick(job, pick.sequence, replica));
  } else {
    if (job.usesBeams())
      job.acceptCandidates(pick.sequence, row, replica.scheduler.pool());
    else
      job.acceptToken(results.picked[pick.row]);
    if (!job.finished())
      return false;
    request.answer.emplace(job.completion());
  }
  replica.scheduler.remove(job);
  replica.load -= job.batchSlotsNeeded();
  request.job.reset();
  return true;
}

Status GenerationLoop::explainNoPick(const Job &job, int64_t sequence, const Replica &replica) {
  const Sequence &stuck = job.sequences()[sequence];
  if (job.bansEveryToken(sequence))
    return fail("the request's settings forbid every token after the first {}",
                stuck.tokens.size());
  // Only the first replica's cache is on this rank.
  return nonFinite_.explain(std::ssize(stuck.tokens) - 1, &replica == &replicas_.front()
                                                              ? std::span(stuck.pages)
                                                              : std::span<const int32_t>());
}

void GenerationLoop::deliver() {
  for (; !open_.empty() && open_.front().answer; open_.pop_front(), ++answered_) {
    const Result<Completion> &answer = *open_.front().answer;
    if (answer.ok())
      stream(answer->tokens, answer->text ? std::string_view(*answer->text) : std::string_view());
    client_.answer(answer);
    streamedTokens_ = streamedBytes_ = 0;
  }
  if (!open_.empty())
    stream(open_.front().job->settledTokens(), open_.front().job->settledText());
}

void GenerationLoop::stream(std::span<const int32_t> tokens, std::string_view text) {
  if (tokens.size() == streamedTokens_ && text.size() == streamedBytes_)
    return;
  client_.stream(tokens.subspan(streamedTokens_), text.substr(streamedBytes_));
  streamedTokens_ = tokens.size();
  streamedBytes_ = text.size();
}

} // namespace llmc
