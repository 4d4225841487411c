// Answers requests from any number of threads, in one continuous batch.
#pragma once

#include "runtime/engine/Drafter.h"
#include "runtime/engine/Event.h"

#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <unordered_map>

namespace llmc {

class StepLoop;
class StepQueue;

/// Where the events of some requests wait for the one caller that submitted them.
class Inbox {
  friend class Engine;

  std::vector<Event> events_;
};

/// Any thread may call any function. The engine has no thread of its own: whichever caller waits
/// runs the next step, for everyone's requests. So a lone caller's steps do not depend on timing,
/// and one that is busy elsewhere holds up nobody.
///
/// State outlasts requests, so that later ones can reuse their prefixes. A bad request fails alone.
/// A failure of the device ends every request, then and later, with ErrorKind::Device.
class Engine {
public:
  /// Takes all the device's memory that stepping needs. Borrows the first two. Without a
  /// `tokenizer`, answers have no text and stop strings are refused.
  static Result<std::unique_ptr<Engine>> create(Executor &executor, const Tokenizer *tokenizer,
                                                Speculation speculation = {});
  ~Engine();

  const Artifact &artifact() const { return executor_.artifact(); }
  /// False on a rank of a mesh other than 0, where follow() is all that may be called.
  bool leads() const { return loop_ != nullptr; }

  /// The policy that `submit` would make of it, for a caller that prepares several.
  Result<std::unique_ptr<DecodePolicy>> policyFor(Request request) const;
  /// Neither waits for a step. A refusal has ErrorKind::InvalidRequest, and no events.
  Result<RequestId> submit(Request request, const std::shared_ptr<Inbox> &inbox);
  Result<RequestId> submit(std::unique_ptr<DecodePolicy> policy,
                           const std::shared_ptr<Inbox> &inbox);
  /// The request ends before the next step is planned, unless it has ended by then.
  void cancel(RequestId id);

  /// Takes the inbox's events. If it has none, first runs one step or waits for the one that
  /// another thread is running, which may bring none. `observe` hears only of steps that this call
  /// runs.
  std::vector<Event> wait(Inbox &inbox, const StepObserver &observe = {});

  /// Sleeps until a request is open or the inbox has events. False if `stop` came first.
  bool awaitWork(const Inbox &inbox, const std::stop_token &stop);

  /// Runs rank 0's steps until it calls releaseFollowers(), and returns the device's failure, if
  /// any.
  Status follow();
  /// Ends one follow() on each other rank.
  void releaseFollowers();

  /// As the latest step left it.
  EngineLoad load();

private:
  class Turn;

  Engine(Executor &executor, const Tokenizer *tokenizer, std::unique_ptr<StepQueue> queue,
         Speculation speculation);

  /// Needs the lock, which it gives up meanwhile.
  void step(std::unique_lock<std::mutex> &lock, const StepObserver &observe);
  void deliver(Event event);
  void failAll(const Status &failure);

  Executor &executor_;
  const Tokenizer *tokenizer_;
  // These two belong to the thread whose turn it is.
  std::unique_ptr<StepQueue> queue_;
  std::unique_ptr<StepLoop> loop_;

  std::mutex mutex_; ///< For the rest, and for every inbox. Never held during a step.
  std::condition_variable turnEnded_;
  std::condition_variable_any opened_;
  bool turnIsTaken_ = false;
  int64_t turns_ = 0, waitingForTurn_ = 0;
  RequestId nextId_ = 0;
  std::unordered_map<RequestId, std::shared_ptr<Inbox>> open_;
  std::vector<std::pair<RequestId, std::unique_ptr<DecodePolicy>>> submitted_;
  std::vector<RequestId> cancelled_;
  Status failure_;
  EngineLoad load_;
};

} // namespace llmc
