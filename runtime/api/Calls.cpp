// llmc_generate and llmc_score: a list of requests and C callbacks as the engine's client.
#include "runtime/api/Error.h"
#include "runtime/api/Requests.h"
#include "runtime/api/Results.h"
#include "runtime/api/Structs.h"

#include <set>

namespace llmc::api {
namespace {

llmc_finish finishOf(FinishReason reason) {
  constexpr llmc_finish kByReason[] = {LLMC_FINISH_EOS, LLMC_FINISH_STOP, LLMC_FINISH_LENGTH,
                                       LLMC_FINISH_SCORED, LLMC_FINISH_CANCELLED};
  return kByReason[static_cast<int>(reason)];
}

class Call final : public Client {
public:
  Call(std::vector<Request> requests, const llmc_callbacks &callbacks)
      : callbacks_(callbacks), requests_(std::move(requests)), answers_(requests_.size()) {
    for (size_t place = 0; place < requests_.size(); ++place) {
      answers_[place].prompt = requests_[place].prompt;
      answers_[place].hasText =
          requests_[place].tokenizer && requests_[place].use == PromptUse::Generation;
      answers_[place].syntax = requests_[place].reply;
    }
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

  void stream(const Output &more) override {
    if (stopped_)
      return;
    answers_[answered_].output.append(more);
    if (!callbacks_.on_piece || requests_[answered_].use == PromptUse::Scoring)
      return;
    const llmc_piece piece{.size = sizeof piece,
                           .request = answered_,
                           .tokens = more.tokens.data(),
                           .token_count = more.tokens.size(),
                           .text = more.text.c_str(),
                           .text_size = more.text.size(),
                           .logprobs = more.logprobs.data(),
                           .logprob_count = more.logprobs.size()};
    stopped_ = callbacks_.on_piece(callbacks_.user, &piece) != 0;
  }

  void answer(const Result<Completion> &completion) override {
    if (stopped_)
      return;
    refusal_ = withinRequest(completion.status(), answered_, answers_.size());
    stopped_ = !completion.ok();
    if (stopped_)
      return;
    answers_[answered_].finish = finishOf(completion->reason);
    answers_[answered_++].cachedTokens = completion->cachedTokens;
  }

  const Status &refusal() const { return refusal_; }
  std::vector<Answer> &answers() { return answers_; }

private:
  const llmc_callbacks callbacks_;
  std::vector<Request> requests_;
  std::vector<Answer> answers_;
  size_t pulled_ = 0, answered_ = 0;
  /// The engine ends its step first, and the caller hears no more of that step.
  bool stopped_ = false;
  Status refusal_;
};

/// Other ranks are in the engine by now, and must hear that the call has no work for them.
llmc_error *refuse(llmc_model &model, llmc_error_kind kind, const Status &reason) {
  model.loaded->engine().releaseFollowers();
  return errorOf(kind, reason);
}

llmc_error *answerAll(llmc_model &model, PromptUse use, const llmc_request *requests, size_t count,
                      const llmc_callbacks *callbacks, llmc_results **results) {
  const bool leads = model.info.rank == 0;
  const Result<llmc_callbacks> hooks = readStruct(leads ? callbacks : nullptr);
  const auto given = readRequests(model, requests, leads ? count : 0, use);
  if (!hooks.ok() || !given.ok())
    return refuse(model, LLMC_ERROR_USAGE, hooks.ok() ? given.status() : hooks.status());
  Result<std::vector<Request>> prepared = prepareRequests(model, *given, use);
  if (!prepared.ok())
    return refuse(model, LLMC_ERROR_REQUEST, prepared.status());
  for (size_t place = 0; place < prepared->size(); ++place)
    if (const Status fits = checkPrompt((*prepared)[place].prompt, model.loaded->artifact());
        !fits.ok())
      return refuse(model, LLMC_ERROR_REQUEST, withinRequest(fits, place, count));

  Call call(*std::move(prepared), *hooks);
  if (llmc_error *error = errorOf(LLMC_ERROR_RUN, answerInOrder(model.loaded->engine(), call)))
    return error;
  if (llmc_error *error = errorOf(LLMC_ERROR_REQUEST, call.refusal()))
    return error;
  if (results)
    *results = publish(std::move(call.answers()));
  return nullptr;
}

llmc_error *run(llmc_model *model, PromptUse use, const llmc_request *requests, size_t count,
                const llmc_callbacks *callbacks, llmc_results **results) {
  // On a mesh, the other ranks could not know where such a call comes among their own.
  thread_local std::set<const llmc_model *> calling;
  if (results)
    *results = nullptr;
  return withoutExceptions(LLMC_ERROR_RUN, [&] {
    if (!model)
      return errorOf(LLMC_ERROR_USAGE, fail("model is NULL"));
    if (!calling.insert(model).second)
      return errorOf(LLMC_ERROR_USAGE, fail("a callback cannot call its own model"));
    llmc_error *error = withoutExceptions(LLMC_ERROR_RUN, [&] {
      return answerAll(*model, use, requests, count, callbacks, results);
    });
    calling.erase(model);
    return error;
  });
}

} // namespace
} // namespace llmc::api

llmc_error *llmc_generate(llmc_model *model, const llmc_request *requests, size_t count,
                          const llmc_callbacks *callbacks, llmc_results **results) {
  return llmc::api::run(model, llmc::PromptUse::Generation, requests, count, callbacks, results);
}

llmc_error *llmc_score(llmc_model *model, const llmc_request *requests, size_t count,
                       const llmc_callbacks *callbacks, llmc_results **results) {
  return llmc::api::run(model, llmc::PromptUse::Scoring, requests, count, callbacks, results);
}
