#include "runtime/server/Calls.h"

#include "runtime/server/Errors.h"
#include "runtime/server/Limits.h"
#include "runtime/server/ReplyWriter.h"
#include "runtime/server/Text.h"

#include <atomic>

namespace llmc::server {

struct Calls::OpenCall {
  std::shared_ptr<Responder> responder;
  Stopwatch sinceArrival;
  std::atomic<bool> isAbandoned = false;

  // A worker fills these in, and then leaves them to the connections' thread.
  std::vector<std::unique_ptr<DecodePolicy>> policies; ///< By choice, and null once submitted.
  std::optional<ReplyWriter> writer;
  size_t samples = 1;
  bool streams = false;

  std::vector<RequestId> ids;
  size_t unfinished = 0;
};

namespace {

/// Nothing that a body holds may end the server, not even by a lack of memory.
Status guarded(const std::function<Status()> &task) {
  try {
    return task();
  } catch (const std::exception &error) {
    return fail("the request could not be read: {}", error.what());
  }
}

} // namespace

bool Calls::holdBody(size_t bytes, Responder &responder) {
  if (heldBodies_ >= int64_t{kMaxConnections} ||
      (bytes > kSmallBodyBytes && heldBytes_ + bytes > kMaxBufferedBytes)) {
    responder.send(errorReply(503, "too many requests are being parsed"));
    return false;
  }
  ++heldBodies_;
  heldBytes_ += bytes;
  return true;
}

void Calls::releaseBody(size_t bytes) {
  --heldBodies_;
  heldBytes_ -= bytes;
}

void Calls::answerAside(std::string body,
                        std::function<Result<OrderedJson>(std::string_view)> answer,
                        const std::shared_ptr<Responder> &responder) {
  if (!holdBody(body.size(), *responder))
    return;
  http_.work(
      [this, body = std::move(body), answer = std::move(answer), responder = responder]() mutable {
        HttpReply reply;
        const Status outcome = guarded([&] {
          LLMC_ASSIGN(const OrderedJson value, answer(body));
          reply.body = textOf(value);
          return Status();
        });
        http_.post([this, bytes = body.size(), reply = outcome.ok() ? reply : errorReply(outcome),
                    responder = std::move(responder)] {
          releaseBody(bytes);
          responder->send(reply);
        });
      });
}

void Calls::start(std::string body, bool isChat, const std::shared_ptr<Responder> &responder) {
  if (!hasRoom(1, *responder) || !holdBody(body.size(), *responder))
    return;
  const auto call = std::make_shared<OpenCall>();
  call->responder = responder;
  responder->onGone = [this, weak = std::weak_ptr(call)] {
    if (const std::shared_ptr left = weak.lock())
      abandon(*left, {});
  };
  const auto done = [this, call, bytes = body.size()](const Status &outcome) {
    http_.post([=, this] {
      releaseBody(bytes);
      outcome.ok() ? admit(call) : abandon(*call, outcome);
    });
  };
  http_.work([=, this, body = std::move(body)] {
    const auto given = std::make_shared<Call>();
    const Status outcome = guarded([&] {
      LLMC_ASSIGN(*given, readCall(body, isChat, offer_));
      return Status();
    });
    if (!outcome.ok())
      return done(outcome);
    http_.work([=, this] { done(guarded([&] { return prepare(std::move(*given), *call); })); },
               given->needsGrammar());
  });
}

Status Calls::prepare(Call given, OpenCall &call) const {
  if (call.isAbandoned)
    return {};
  const Artifact &artifact = model_.artifact();
  Request base{.settings = std::move(given.settings)};
  LLMC_ASSIGN(const RequestParser *parser, model_.parserFor(base));
  std::vector<Request> requests;
  int64_t echoed = 0;
  for (OrderedJson &prompt : given.prompts) {
    LLMC_ASSIGN(Request request, parser->fromObject(std::move(prompt), base));
    // A prompt that is only scored may fill the model's length.
    if (const int64_t most = artifact.maxSequenceLength - !given.reply.echoes;
        std::ssize(request.prompt) > most)
      return fail("the prompt has {} tokens, and this model's maximum context length is {}, with "
                  "its answer",
                  request.prompt.size(), artifact.maxSequenceLength)
          .as(ErrorKind::TooLong);
    echoed += std::ssize(request.prompt) * given.samples * (1 + base.settings.topLogprobs);
    if (given.reply.echoes && echoed > kMaxEchoedLogprobs)
      return fail("echo would give more than {} log-probabilities; send fewer prompts at once",
                  kMaxEchoedLogprobs);
    for (int64_t sample = 0; sample < given.samples; ++sample) {
      request.settings.sample = sample;
      requests.push_back(request);
      LLMC_ASSIGN(call.policies.emplace_back(), model_.engine().policyFor(request));
    }
  }
  call.writer.emplace(given.reply, requests, given.samples);
  call.samples = given.samples;
  call.streams = given.reply.streams;
  return {};
}

bool Calls::hasRoom(int64_t count, Responder &responder) const {
  if (openSequences_ + count <= mostOpen_)
    return true;
  responder.send(
      count > mostOpen_
          ? errorReply(400, fmt::format("it has {} sequences, over the limit of {} (--max-queue)",
                                        count, mostOpen_))
          : errorReply(503,
                       fmt::format("the queue is full: {} of {} sequences are open (--max-queue)",
                                   openSequences_, mostOpen_)));
  return false;
}

void Calls::admit(const std::shared_ptr<OpenCall> &call) {
  if (call->isAbandoned)
    return;
  const int64_t count = std::ssize(call->policies);
  if (!hasRoom(count, *call->responder))
    return;
  openSequences_ += count;
  call->unfinished = count;
  // A prompt's other samples follow once the first has computed it for them.
  submit(call, 0, count, call->samples);
}

void Calls::submit(const std::shared_ptr<OpenCall> &call, size_t first, size_t end, size_t step) {
  for (size_t choice = first; choice < end && !call->isAbandoned; choice += step) {
    if (!call->policies[choice])
      continue;
    const Result<RequestId> id = model_.engine().submit(std::move(call->policies[choice]), inbox_);
    if (!id.ok()) {
      --openSequences_;
      return abandon(*call, id.status());
    }
    sequences_[*id] = {call, choice};
    call->ids.push_back(*id);
  }
}

/// Without a failure, the client has left.
void Calls::abandon(OpenCall &call, const Status &failure) {
  if (!failure.ok() && failure.kind() == ErrorKind::Device && failure_.ok()) {
    failure_ = failure;
    http_.drain();
  }
  if (call.isAbandoned.exchange(true))
    return;
  for (const RequestId id : call.ids)
    model_.engine().cancel(id);
  if (call.unfinished > 0)
    openSequences_ -=
        std::ranges::count_if(call.policies, [](const auto &policy) { return policy != nullptr; });
  if (failure.ok())
    return;
  if (!call.responder->isStreaming())
    return call.responder->send(errorReply(failure));
  call.responder->stream(eventOf(errorReply(failure).body) + eventOf("[DONE]"));
  call.responder->endStream();
}

void Calls::receive(const std::vector<Event> &events) {
  for (const Event &event : events)
    receive(event);
}

void Calls::count(Sequence &sequence, const Event &event) {
  const double sinceArrival = sequence.call->sinceArrival.seconds();
  if (const int64_t tokens = std::ssize(event.output.tokens); tokens > 0) {
    if (sequence.newTokens == 0)
      metrics_.firstToken.add(sinceArrival);
    const double gap = sequence.sinceLastToken.seconds() / static_cast<double>(tokens);
    for (int64_t token = 0; sequence.newTokens > 0 && token < tokens; ++token)
      metrics_.betweenTokens.add(gap);
    sequence.sinceLastToken = {};
    sequence.newTokens += tokens;
    metrics_.generatedTokens += tokens;
  }
  if (!event.end)
    return;
  ++metrics_.endings[event.end->ok() ? nameOf((*event.end)->reason) : "error"];
  if (!event.end->ok())
    return;
  metrics_.promptTokens += (*event.end)->promptLength;
  metrics_.cachedTokens += (*event.end)->cachedTokens;
  const DraftCounts drafts = (*event.end)->drafts.value_or(DraftCounts());
  metrics_.drafts.drafted += drafts.drafted;
  metrics_.drafts.accepted += drafts.accepted;
  metrics_.promptLengths.add((*event.end)->promptLength);
  metrics_.answerLengths.add(sequence.newTokens);
  metrics_.wholeRequest.add(sinceArrival);
}

void Calls::receive(const Event &event) {
  Sequence &sequence = sequences_.at(event.id);
  count(sequence, event);
  const std::shared_ptr<OpenCall> call = sequence.call;
  const size_t choice = sequence.choice;
  if (event.end) {
    sequences_.erase(event.id);
    --openSequences_;
    if (!event.end->ok())
      return abandon(*call, event.end->status());
  }
  if (choice % call->samples == 0)
    submit(call, choice + 1, choice + call->samples);
  if (call->isAbandoned)
    return;
  const std::string text = call->writer->push(
      choice, event.output, event.end ? std::optional(**event.end) : std::nullopt);
  if (!text.empty())
    call->responder->stream(text);
  if (event.end && --call->unfinished == 0)
    finish(call);
}

void Calls::finish(const std::shared_ptr<OpenCall> &call) {
  if (call->streams) {
    call->responder->stream(call->writer->finish());
    return call->responder->endStream();
  }
  // With the log-probabilities of long prompts, a body takes a while to write.
  http_.work([this, call] {
    http_.post([call, body = call->writer->finish()] { call->responder->send({200, body}); });
  });
}

} // namespace llmc::server
