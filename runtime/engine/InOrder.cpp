#include "runtime/engine/InOrder.h"

#include <deque>

namespace llmc {
namespace {

class OrderedCall {
public:
  OrderedCall(Engine &engine, Client &client)
      : engine_(engine), client_(client),
        batchSlots_(engine.artifact().maxBatch * engine.artifact().mesh.replicas()) {}
  OrderedCall(const OrderedCall &) = delete;
  OrderedCall &operator=(const OrderedCall &) = delete;

  /// However the call ends, its requests must not go on without it.
  ~OrderedCall() { cancelAll(); }

  Status run() {
    const StepObserver observe = [this](const StepReport &step) { client_.stepped(step); };
    while (failure_.ok() && (!inputEnded_ || !open_.empty()) && !client_.cancelled()) {
      pull();
      if (!running_.empty())
        receive(engine_.wait(*inbox_, observe));
      deliver();
    }
    cancelAll();
    while (!running_.empty())
      receive(engine_.wait(*inbox_));
    return failure_;
  }

private:
  /// A request that has been pulled and not yet answered.
  struct OpenRequest {
    Output streamed, unstreamed;
    std::optional<Result<Ending>> end;
  };

  /// Two steps may be in flight, each with other requests. Answers come in order, so the second
  /// limit bounds the memory of those that finished behind a slow one.
  bool hasRoom() const {
    return std::ssize(running_) < 2 * batchSlots_ &&
           std::ssize(open_) < std::max<int64_t>(1000, 4 * batchSlots_);
  }

  void pull() {
    while (!inputEnded_ && hasRoom() && (open_.empty() || client_.ready())) {
      std::optional<Result<Request>> request = client_.next();
      inputEnded_ = !request;
      if (inputEnded_)
        return;
      const Result<RequestId> id = submit(*std::move(request));
      OpenRequest &open = open_.emplace_back();
      if (id.ok())
        running_[*id] = &open;
      else
        finish(open, id.status());
    }
  }

  Result<RequestId> submit(Result<Request> request) {
    const int64_t place = pulled_++;
    LLMC_TRY(request.status().as(ErrorKind::InvalidRequest));
    request->settings.sample = request->settings.sample.value_or(place);
    return engine_.submit(*std::move(request), inbox_);
  }

  void finish(OpenRequest &request, Result<Ending> end) {
    if (!end.ok() && end.status().kind() == ErrorKind::Device)
      failure_ = end.status();
    else
      request.end = std::move(end);
  }

  void receive(std::vector<Event> events) {
    for (Event &event : events) {
      OpenRequest &request = *running_.at(event.id);
      request.unstreamed.append(event.output);
      if (event.end) {
        running_.erase(event.id);
        finish(request, *std::move(event.end));
      }
    }
  }

  void deliver() {
    for (; !open_.empty(); open_.pop_front()) {
      OpenRequest &request = open_.front();
      const bool failed = request.end && !request.end->ok();
      if (const Output piece = std::exchange(request.unstreamed, {}); !piece.empty() && !failed) {
        client_.stream(piece);
        request.streamed.append(piece);
      }
      if (!request.end)
        return;
      if (failed)
        client_.answer(request.end->status());
      else
        client_.answer(Completion{std::move(request.streamed), **request.end});
    }
  }

  void cancelAll() {
    for (const auto &[id, request] : running_)
      engine_.cancel(id);
  }

  Engine &engine_;
  Client &client_;
  int64_t batchSlots_;
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::deque<OpenRequest> open_;                         ///< In input order.
  std::unordered_map<RequestId, OpenRequest *> running_; ///< Those of them that the engine has.
  int64_t pulled_ = 0;
  bool inputEnded_ = false;
  Status failure_;
};

} // namespace

Status answerInOrder(Engine &engine, Client &client) {
  if (!engine.leads())
    return engine.follow();
  Status outcome = OrderedCall(engine, client).run();
  engine.releaseFollowers();
  return outcome;
}

} // namespace llmc
