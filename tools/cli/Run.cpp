#include "tools/cli/Run.h"

#include "tools/cli/RankProcess.h"
#include "tools/cli/terminal/Output.h"

#include <fmt/format.h>

namespace llmc {
namespace {

std::string joinIds(std::span<const int32_t> tokens, std::string_view separator) {
  std::string text;
  for (const int32_t token : tokens)
    text.append(text.empty() ? "" : separator).append(std::to_string(token));
  return text;
}

std::string jsonLine(const Completion &answer, bool hasText) {
  return fmt::format("{{\"tokens\": [{}], {}{}\"finish_reason\": \"{}\", \"cached_tokens\": {}}}\n",
                     joinIds(answer.tokens, ", "),
                     hasText ? fmt::format("\"text\": {}, ", jsonString(answer.text)) : "",
                     answer.logprobs.empty()
                         ? ""
                         : fmt::format("\"logprobs\": [{}], ", fmt::join(answer.logprobs, ", ")),
                     nameOf(answer.reason), answer.cachedTokens);
}

/// Prints each answer as a line of JSON, or streams it as plain text.
class AnswerPrinter : public Client {
public:
  AnswerPrinter(RequestInput &input, const Model &model, GenerationSettings settings, bool json)
      : input_(input), parser_(model.parser()), base_{.settings = std::move(settings)}, json_(json),
        maxLength_(model.artifact().maxSequenceLength) {}

  std::optional<Result<Request>> next() override { return input_.next(parser_, base_); }
  bool ready() override { return input_.ready(); }
  bool cancelled() override { return outputIsLost(); }

  void stepped(const StepReport & /*step*/) override { input_.showProgress(); }

  void stream(const Output &piece) override {
    if (json_)
      return;
    if (parser_.tokenizer())
      input_.print(piece.text);
    else
      input_.print((std::exchange(printedIds_, true) ? " " : "") + joinIds(piece.tokens, " "));
  }

  void answer(const Result<Completion> &answer) override {
    if (!answer.ok())
      return input_.refused(answer.status());
    input_.print(json_ ? jsonLine(*answer, parser_.tokenizer()) : "\n");
    printedIds_ = false;
    // Plain text has no finish reason to show that an answer was cut.
    if (!json_ && answer->reason == FinishReason::Length &&
        answer->promptLength + std::ssize(answer->tokens) == maxLength_ &&
        !std::exchange(warned_, true))
      input_.warn(
          fmt::format("prompt and answer reached the limit of {} tokens (compile's --max-seq-len)",
                      maxLength_));
    input_.answered();
  }

private:
  RequestInput &input_;
  const RequestParser &parser_;
  Request base_;
  bool json_;
  int64_t maxLength_;
  bool printedIds_ = false, warned_ = false;
};

} // namespace

Status run(const RunOptions &options) {
  LLMC_TRY(options.settings.check());
  if (!speaksForJob())
    return followFirstRank(options.model);
  LLMC_ASSIGN(const auto input, RequestInput::open(options.input));
  LLMC_ASSIGN(const auto model, loadModel(options.model, input->textOptions()));
  LLMC_ASSIGN(GenerationSettings settings, resolveSettings(*model, options.settings));
  AnswerPrinter printer(*input, *model, std::move(settings), options.input.json);
  LLMC_TRY(answerInOrder(model->engine(), printer));
  return input->outcome();
}

} // namespace llmc
