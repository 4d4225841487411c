// Answers a stream of requests in the order in which they came.
#pragma once

#include "runtime/engine/Engine.h"

namespace llmc {

struct Completion : Output, Ending {};

/// It is called on the thread that called answerInOrder(), between steps.
class Client {
public:
  virtual ~Client() = default;

  /// The next request, or nothing at the end. A failure takes its place in the order and comes back
  /// as that place's answer. Requests are pulled only a little ahead of the room for them.
  virtual std::optional<Result<Request>> next() = 0;
  /// False if `next` would have to wait. It is then called only once all else has been answered.
  virtual bool ready() { return true; }
  /// Asked before each step. True ends the call, and open requests get no answer.
  virtual bool cancelled() { return false; }

  /// New output of the earliest unanswered request. A beam search arrives in one piece.
  virtual void stream(const Output & /*piece*/) {}
  /// Called once for each request, in order.
  virtual void answer(const Result<Completion> &completion) = 0;
  /// Hears of the steps that this thread runs, which are all unless the engine has other callers.
  virtual void stepped(const StepReport & /*step*/) {}
};

/// Returns when the client has no more requests and all are answered, or when it cancels. Only the
/// device can fail it. Requests that share a seed are its samples, by their place.
///
/// On a mesh every rank makes each call, and only rank 0's client is used.
Status answerInOrder(Engine &engine, Client &client);

} // namespace llmc
