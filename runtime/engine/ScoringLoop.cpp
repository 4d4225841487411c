#include "runtime/engine/ScoringLoop.h"

#include <cmath>

namespace llmc {

ScoringLoop::ScoringLoop(Executor &executor, StepQueue &queue, ScoringClient &client)
    : artifact_(executor.artifact()), queue_(queue), client_(client), nonFinite_(executor) {
  for (StepBuilder &builder : queue.builders())
    replicas_.push_back({builder, PagePool(executor.cachePages())});
}

Status ScoringLoop::run() {
  while (!inputEnded_ || !open_.empty()) {
    if (client_.cancelled())
      return {};
    fillSteps();
    const bool hasWork = queue_.hasWork();
    if (hasWork)
      LLMC_TRY(queue_.submit(Phase::Score));
    while (queue_.inFlight() > (hasWork && queue_.runsAhead() ? 1 : 0))
      LLMC_TRY(collect());
    deliver();
  }
  for (const Replica &replica : replicas_)
    assert(replica.pool.available() == replica.pool.capacity());
  return {};
}

bool ScoringLoop::pull(Replica &replica) {
  if (inputEnded_ || std::ssize(open_) >= maxOpenRequests(artifact_) ||
      !(open_.empty() || client_.ready()))
    return false;
  std::optional<Result<Request>> next = client_.next();
  inputEnded_ = !next;
  if (inputEnded_)
    return false;
  OpenRequest &request = open_.emplace_back();
  request.refusal = next->ok() ? checkPrompt((*next)->prompt, artifact_) : next->status();
  if (request.refusal.ok()) {
    request.tokens = std::move((*next)->prompt);
    request.length = std::ssize(request.tokens) - 1;
  }
  if (request.length > 0)
    replica.requests.push_back(&request);
  return true;
}

bool ScoringLoop::extend(Replica &replica) {
  const int64_t room = replica.builder.room(Phase::Score);
  if (room == 0)
    return false;
  if (replica.requests.empty() ||
      replica.requests.back()->queued == replica.requests.back()->length)
    return pull(replica);
  OpenRequest &request = *replica.requests.back();
  PageList &pages = request.pages;
  const int64_t end = std::min({request.length, request.queued + room,
                                (std::ssize(pages) + replica.pool.available()) * kPageSize});
  if (end == request.queued)
    return false;
  replica.pool.grow(pages, end);
  // Scoring keeps nothing in a batch slot but its pages, so a row's number serves as its batch
  // slot.
  replica.builder.add({static_cast<int32_t>(replica.builder.sizes().sequences), request.tokens,
                       request.queued, end, pages});
  request.queued = end;
  if (end < request.length)
    return false;
  request.tokens = {};
  return true;
}

/// Each request goes to the replica whose step has the fewest tokens.
void ScoringLoop::fillSteps() {
  std::vector<Replica *> unfilled;
  unfilled.reserve(replicas_.size());
  for (Replica &replica : replicas_)
    unfilled.push_back(&replica);
  while (!unfilled.empty()) {
    const auto lightest = std::ranges::min_element(
        unfilled, {}, [](const Replica *replica) { return replica->builder.sizes().tokens; });
    if (!extend(**lightest))
      unfilled.erase(lightest);
  }
}

Status ScoringLoop::collect() {
  LLMC_ASSIGN(const std::span<const StepResults> results, queue_.collect());
  for (size_t index = 0; index < replicas_.size(); ++index) {
    std::deque<OpenRequest *> &requests = replicas_[index].requests;
    for (std::span<const float> rest = results[index].logprobs; !rest.empty();) {
      OpenRequest &request = *requests.front();
      const auto own = rest.first(std::min(rest.size(), request.length - request.logprobs.size()));
      request.logprobs.insert(request.logprobs.end(), own.begin(), own.end());
      rest = rest.subspan(own.size());
      if (std::ssize(request.logprobs) == request.length) {
        finish(request, replicas_[index]);
        requests.pop_front();
      }
    }
  }
  return {};
}

void ScoringLoop::finish(OpenRequest &request, Replica &replica) {
  const auto bad =
      std::ranges::find_if(request.logprobs, [](float x) { return !std::isfinite(x); });
  // Only the first replica's cache is on this rank.
  if (bad != request.logprobs.end())
    request.refusal =
        nonFinite_.explain(bad - request.logprobs.begin(),
                           &replica == &replicas_.front() ? std::span<const int32_t>(request.pages)
                                                          : std::span<const int32_t>());
  replica.pool.release(request.pages);
}

void ScoringLoop::deliver() {
  for (; !open_.empty() && std::ssize(open_.front().logprobs) == open_.front().length;
       open_.pop_front()) {
    OpenRequest &request = open_.front();
    if (request.refusal.ok())
      client_.answer(std::move(request.logprobs));
    else
      client_.answer(request.refusal);
  }
}

} // namespace llmc
