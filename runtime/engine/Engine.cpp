#include "runtime/engine/Engine.h"

#include "runtime/engine/StepLoop.h"

namespace llmc {

/// The sole use of the loop and the queue, during which the engine's lock is given up.
class Engine::Turn {
public:
  Turn(Engine &engine, std::unique_lock<std::mutex> &lock) : engine_(engine), lock_(lock) {
    ++engine.waitingForTurn_;
    engine.turnEnded_.wait(lock, [&] { return !engine.turnIsTaken_; });
    --engine.waitingForTurn_;
    engine.turnIsTaken_ = true;
    lock.unlock();
  }
  Turn(const Turn &) = delete;
  Turn &operator=(const Turn &) = delete;

  ~Turn() {
    lock_.lock();
    engine_.turnIsTaken_ = false;
    ++engine_.turns_;
    engine_.turnEnded_.notify_all();
  }

private:
  Engine &engine_;
  std::unique_lock<std::mutex> &lock_;
};

Engine::Engine(Executor &executor, const Tokenizer *tokenizer, std::unique_ptr<StepQueue> queue,
               Speculation speculation)
    : executor_(executor), tokenizer_(tokenizer), queue_(std::move(queue)) {
  if (executor.ranks().leads())
    loop_ = std::make_unique<StepLoop>(executor, *queue_, std::move(speculation));
}

Engine::~Engine() = default;

Result<std::unique_ptr<Engine>> Engine::create(Executor &executor, const Tokenizer *tokenizer,
                                               Speculation speculation) {
  LLMC_ASSIGN(auto queue, StepQueue::create(executor));
  return std::unique_ptr<Engine>(
      new Engine(executor, tokenizer, std::move(queue), std::move(speculation)));
}

Result<std::unique_ptr<DecodePolicy>> Engine::policyFor(Request request) const {
  return makePolicy(std::move(request), artifact(), tokenizer_, loop_->speculates());
}

Result<RequestId> Engine::submit(Request request, const std::shared_ptr<Inbox> &inbox) {
  Result<std::unique_ptr<DecodePolicy>> policy = policyFor(std::move(request));
  LLMC_TRY(policy.status().as(ErrorKind::InvalidRequest));
  return submit(*std::move(policy), inbox);
}

Result<RequestId> Engine::submit(std::unique_ptr<DecodePolicy> policy,
                                 const std::shared_ptr<Inbox> &inbox) {
  LLMC_TRY(loop_->checkFits(policy->footprint()).as(ErrorKind::InvalidRequest));
  const std::lock_guard lock(mutex_);
  LLMC_TRY(failure_);
  open_[nextId_] = inbox;
  submitted_.emplace_back(nextId_, std::move(policy));
  opened_.notify_all();
  return nextId_++;
}

void Engine::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  if (open_.contains(id))
    cancelled_.push_back(id);
}

std::vector<Event> Engine::wait(Inbox &inbox, const StepObserver &observe) {
  std::unique_lock lock(mutex_);
  if (inbox.events_.empty() && !open_.empty()) {
    // Whoever needs a turn for something else goes first, or steps could keep it waiting for ever.
    if (const int64_t turns = turns_; turnIsTaken_ || waitingForTurn_ > 0)
      turnEnded_.wait(lock, [&] { return turns_ != turns; });
    else
      step(lock, observe);
  }
  return std::exchange(inbox.events_, {});
}

bool Engine::awaitWork(const Inbox &inbox, const std::stop_token &stop) {
  std::unique_lock lock(mutex_);
  return opened_.wait(lock, stop, [&] { return !open_.empty() || !inbox.events_.empty(); });
}

void Engine::step(std::unique_lock<std::mutex> &lock, const StepObserver &observe) {
  auto submitted = std::exchange(submitted_, {});
  const std::vector<RequestId> cancelled = std::exchange(cancelled_, {});
  Status outcome;
  std::vector<Event> events;
  try {
    const Turn turn(*this, lock);
    for (auto &[id, policy] : submitted)
      loop_->add(id, std::move(policy));
    for (const RequestId id : cancelled)
      loop_->cancel(id);
    outcome = loop_->step(observe);
    events = loop_->takeEvents();
  } catch (...) {
    failAll(fail("a step was left unfinished, so the model must be loaded again"));
    throw;
  }
  load_ = loop_->load();
  for (Event &event : events)
    deliver(std::move(event));
  if (!outcome.ok())
    failAll(outcome);
}

void Engine::deliver(Event event) {
  const auto entry = open_.find(event.id);
  const bool ends = event.end.has_value();
  entry->second->events_.push_back(std::move(event));
  if (ends)
    open_.erase(entry);
}

void Engine::failAll(const Status &failure) {
  failure_ = failure.as(ErrorKind::Device);
  submitted_.clear();
  while (!open_.empty())
    deliver({.id = open_.begin()->first, .end = Result<Ending>(failure_)});
}

Status Engine::follow() {
  std::unique_lock lock(mutex_);
  const Turn turn(*this, lock);
  return queue_->follow().as(ErrorKind::Device);
}

void Engine::releaseFollowers() {
  if (executor_.ranks().count() == 1)
    return;
  std::unique_lock lock(mutex_);
  const Status outcome = failure_;
  const Turn turn(*this, lock);
  queue_->release(outcome);
}

EngineLoad Engine::load() {
  const std::lock_guard lock(mutex_);
  return load_;
}

} // namespace llmc
