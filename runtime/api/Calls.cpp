// llmc_generate and llmc_score: a list of requests and C callbacks as the engine's client.
#include "runtime/api/Error.h"
#include "runtime/api/Requests.h"
#include "runtime/api/Results.h"
#include "runtime/api/Structs.h"

namespace llmc::api {
namespace {

/// What both kinds of client do. `Base` is one of them.
template <typename Base>
class Call : public Base {
public:
  Call(std::vector<Request> requests, const llmc_callbacks &callbacks)
      : callbacks_(callbacks), requests_(std::move(requests)), answers_(requests_.size()) {
    for (size_t place = 0; place < requests_.size(); ++place)
      answers_[place].prompt = requests_[place].prompt;
  }

  std::optional<Result<Request>> next() override {
    if (pulled_ == requests_.size())
      return std::nullopt;
    return std::move(requests_[pulled_++]);
  }

  bool cancelled() override {
    return stopped_ = stopped_ ||
                      (callbacks_.should_cancel && callbacks_.should_cancel(callbacks_.user) != 0);
  }

  const Status &refusal() const { return refusal_; }
  std::vector<Answer> &answers() { return answers_; }

protected:
  /// The answer that `outcome` completes. Null if it is a refusal, or the call has stopped.
  Answer *accept(const Status &outcome) {
    if (!stopped_ && !outcome.ok()) {
      refusal_ = withinRequest(outcome, answered_, answers_.size());
      stopped_ = true;
    }
    return stopped_ ? nullptr : &answers_[answered_++];
  }

  const llmc_callbacks callbacks_;
  std::vector<Request> requests_;
  std::vector<Answer> answers_;
  size_t pulled_ = 0, answered_ = 0;
  /// The engine ends its step first, and the caller hears no more of that step.
  bool stopped_ = false;
  Status refusal_;
};

class Generation final : public Call<GenerationClient> {
public:
  static constexpr PromptUse kUse = PromptUse::Generation;
  using Call::Call;

  Status run(llmc_model &model) {
    if (model.parser->tokenizer())
      for (Answer &answer : answers_)
        answer.text.emplace();
    return model.engine->generate(*this, model.parser->tokenizer());
  }

  void stream(std::span<const int32_t> tokens, std::string_view text) override {
    if (stopped_)
      return;
    Answer &answer = answers_[answered_];
    answer.tokens.insert(answer.tokens.end(), tokens.begin(), tokens.end());
    if (answer.text)
      answer.text->append(text);
    if (!callbacks_.on_piece)
      return;
    const std::string terminated(text);
    const llmc_piece piece{.size = sizeof piece,
                           .request = answered_,
                           .tokens = tokens.data(),
                           .token_count = tokens.size(),
                           .text = terminated.c_str(),
                           .text_size = terminated.size()};
    stopped_ = callbacks_.on_piece(callbacks_.user, &piece) != 0;
  }

  void answer(const Result<Completion> &completion) override {
    if (Answer *answer = accept(completion.status()))
      answer->finish = completion->reason == FinishReason::Eos    ? LLMC_FINISH_EOS
                       : completion->reason == FinishReason::Stop ? LLMC_FINISH_STOP
                                                                  : LLMC_FINISH_LENGTH;
  }
};

class Scoring final : public Call<ScoringClient> {
public:
  static constexpr PromptUse kUse = PromptUse::Scoring;
  using Call::Call;

  Status run(llmc_model &model) { return model.engine->score(*this); }

  void answer(const Result<std::vector<float>> &logprobs) override {
    if (Answer *answer = accept(logprobs.status())) {
      answer->finish = LLMC_FINISH_SCORED;
      answer->logprobs = *logprobs;
    }
  }
};

/// Other ranks are in the engine by now, and must hear that the call has no work for them.
template <typename Kind>
llmc_error *refuse(llmc_model &model, llmc_error_kind kind, const Status &reason) {
  if (model.info.ranks > 1)
    if (llmc_error *error = errorOf(LLMC_ERROR_RUN, Kind({}, {}).run(model)))
      return error;
  return errorOf(kind, reason);
}

/// Needs the model's lock.
template <typename Kind>
llmc_error *runLocked(llmc_model &model, const llmc_request *requests, size_t count,
                      const llmc_callbacks *callbacks, llmc_results **results) {
  const bool leads = model.info.rank == 0;
  const Result<llmc_callbacks> hooks = readStruct(leads ? callbacks : nullptr);
  const auto given =
      readRequests(model, requests, leads ? count : 0, Kind::kUse == PromptUse::Generation);
  if (!hooks.ok() || !given.ok())
    return refuse<Kind>(model, LLMC_ERROR_USAGE, hooks.ok() ? given.status() : hooks.status());
  Result<std::vector<Request>> prepared = prepareRequests(model, *given, Kind::kUse);
  if (!prepared.ok())
    return refuse<Kind>(model, LLMC_ERROR_REQUEST, prepared.status());

  Kind call(*std::move(prepared), *hooks);
  if (llmc_error *error = errorOf(LLMC_ERROR_RUN, call.run(model)))
    return error;
  if (llmc_error *error = errorOf(LLMC_ERROR_REQUEST, call.refusal()))
    return error;
  if (results)
    *results = publish(std::move(call.answers()));
  return nullptr;
}

template <typename Kind>
llmc_error *run(llmc_model *model, const llmc_request *requests, size_t count,
                const llmc_callbacks *callbacks, llmc_results **results) {
  if (results)
    *results = nullptr;
  return withoutExceptions(LLMC_ERROR_RUN, [&] {
    if (!model)
      return errorOf(LLMC_ERROR_USAGE, fail("model is NULL"));
    const std::lock_guard lock(model->mutex);
    if (std::exchange(model->running, true))
      return errorOf(LLMC_ERROR_USAGE, fail("a callback cannot call its own model"));
    llmc_error *error = withoutExceptions(LLMC_ERROR_RUN, [&] {
      return runLocked<Kind>(*model, requests, count, callbacks, results);
    });
    model->running = false;
    return error;
  });
}

} // namespace
} // namespace llmc::api

llmc_error *llmc_generate(llmc_model *model, const llmc_request *requests, size_t count,
                          const llmc_callbacks *callbacks, llmc_results **results) {
  return llmc::api::run<llmc::api::Generation>(model, requests, count, callbacks, results);
}

llmc_error *llmc_score(llmc_model *model, const llmc_request *requests, size_t count,
                       const llmc_callbacks *callbacks, llmc_results **results) {
  return llmc::api::run<llmc::api::Scoring>(model, requests, count, callbacks, results);
}
