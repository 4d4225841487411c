// Takes each call from its body to its last token.
#pragma once

#include "runtime/base/Stopwatch.h"
#include "runtime/model/Model.h"
#include "runtime/server/Call.h"
#include "runtime/server/Http.h"
#include "runtime/server/Metrics.h"

namespace llmc::server {

/// It belongs to the connections' thread. Parsing, templates, tokenizing and grammars are left to
/// the workers, and steps to whoever waits on the inbox.
class Calls {
public:
  /// Borrows all three. At most `mostOpen` sequences run or wait at once.
  Calls(Model &model, const Offer &offer, HttpServer &http, int64_t mostOpen)
      : model_(model), offer_(offer), http_(http), mostOpen_(mostOpen) {}

  Inbox &inbox() { return *inbox_; }
  /// The device's, if it has failed. The server is then draining.
  const Status &failure() const { return failure_; }
  std::string metrics() const { return metrics_.text(model_.engine().load(), openSequences_); }

  void start(std::string body, bool isChat, const std::shared_ptr<Responder> &responder);
  /// For a route that needs no step. A worker calls `answer` with the body.
  void answerAside(std::string body, std::function<Result<OrderedJson>(std::string_view)> answer,
                   const std::shared_ptr<Responder> &responder);
  void receive(const std::vector<Event> &events);

private:
  struct OpenCall;
  struct Sequence {
    std::shared_ptr<OpenCall> call;
    size_t choice = 0;
    int64_t newTokens = 0;
    Stopwatch sinceLastToken;
  };

  /// Counts a body among those that the workers have. False, after a refusal, if there are too
  /// many.
  bool holdBody(size_t bytes, Responder &responder);
  void releaseBody(size_t bytes);
  /// False, after a refusal, if so many more sequences cannot be open.
  bool hasRoom(int64_t count, Responder &responder) const;
  Status prepare(Call given, OpenCall &call) const;
  void admit(const std::shared_ptr<OpenCall> &call);
  /// Submits those of the choices from `first` to `end` that have not been.
  void submit(const std::shared_ptr<OpenCall> &call, size_t first, size_t end, size_t step = 1);
  void receive(const Event &event);
  void count(Sequence &sequence, const Event &event);
  void finish(const std::shared_ptr<OpenCall> &call);
  void abandon(OpenCall &call, const Status &failure);

  Model &model_;
  const Offer &offer_;
  HttpServer &http_;
  int64_t mostOpen_, openSequences_ = 0;
  int64_t heldBodies_ = 0;
  size_t heldBytes_ = 0;
  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::unordered_map<RequestId, Sequence> sequences_;
  Metrics metrics_;
  Status failure_;
};

} // namespace llmc::server
