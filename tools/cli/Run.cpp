#include "tools/cli/Run.h"

#include "runtime/base/Printable.h"
#include "runtime/text/reply/ReplyParser.h"
#include "tools/cli/RankProcess.h"
#include "tools/cli/terminal/Output.h"

#include <fmt/format.h>

#include <cmath>

namespace llmc {
namespace {

std::string joinIds(std::span<const int32_t> tokens, std::string_view separator) {
  std::string text;
  for (const int32_t token : tokens)
    text.append(text.empty() ? "" : separator).append(std::to_string(token));
  return text;
}

/// JSON has no infinity.
std::string listLogprobs(std::span<const float> logprobs) {
  std::string list;
  for (const float logprob : logprobs)
    list.append(list.empty() ? "" : ", ")
        .append(std::isfinite(logprob) ? fmt::format("{}", logprob) : "null");
  return list;
}

/// For each place, a list of [id, log-probability].
std::string listAlternatives(const Output &answer) {
  const size_t width = answer.alternatives.size() / answer.logprobs.size();
  std::vector<std::string> places;
  for (size_t first = 0; first < answer.alternatives.size(); first += width) {
    std::vector<std::string> pairs;
    for (const auto [token, logprob] : std::span(answer.alternatives).subspan(first, width))
      if (token >= 0)
        pairs.push_back(fmt::format("[{}, {}]", token, logprob));
    places.push_back(fmt::format("[{}]", fmt::join(pairs, ", ")));
  }
  return fmt::format("{}", fmt::join(places, ", "));
}

/// All of the line after its start.
std::string jsonFields(const Completion &answer, bool hasText, const ReplySyntax &syntax) {
  std::string line = fmt::format(R"("tokens": [{}], )", joinIds(answer.tokens, ", "));
  if (hasText)
    line += fmt::format(R"("text": {}, )", jsonString(answer.text));
  if (syntax.format)
    line += fmt::format(R"("message": {}, )",
                        printableJson(messageOf(parseReply(syntax, answer.text)).dump()));
  if (!answer.logprobs.empty())
    line += fmt::format(R"("logprobs": [{}], )", listLogprobs(answer.logprobs));
  if (!answer.alternatives.empty())
    line += fmt::format(R"("top_logprobs": [{}], )", listAlternatives(answer));
  if (answer.drafts)
    line += fmt::format(R"("drafted_tokens": {}, "accepted_tokens": {}, )", answer.drafts->drafted,
                        answer.drafts->accepted);
  return line + fmt::format("\"finish_reason\": \"{}\", \"cached_tokens\": {}}}\n",
                            nameOf(answer.reason), answer.cachedTokens);
}

/// Prints each answer as a line of JSON, or streams it as plain text.
class AnswerPrinter : public Client {
public:
  AnswerPrinter(RequestInput &input, const Model &model, GenerationSettings settings, bool json)
      : input_(input), model_(model), base_{.settings = std::move(settings)}, json_(json) {}

  std::optional<Result<Request>> next() override {
    std::optional<Result<Request>> request = input_.next(model_, base_);
    if (request)
      syntaxes_.push_back(request->ok() ? (*request)->reply : ReplySyntax());
    return request;
  }
  bool ready() override { return input_.ready(); }
  bool cancelled() override { return outputIsLost(); }

  void stepped(const StepReport & /*step*/) override { input_.showProgress(); }

  void stream(const Output &piece) override {
    if (json_)
      return;
    if (model_.parser().tokenizer())
      input_.print(piece.text);
    else
      input_.print((std::exchange(printedIds_, true) ? " " : "") + joinIds(piece.tokens, " "));
  }

  void answer(const Result<Completion> &answer) override {
    const ReplySyntax syntax = std::move(syntaxes_.front());
    syntaxes_.pop_front();
    if (!answer.ok())
      return input_.refused(answer.status());
    input_.print(json_ ? input_.startOfLine() +
                             jsonFields(*answer, model_.parser().tokenizer(), syntax)
                       : "\n");
    printedIds_ = false;
    // Plain text has no finish reason to show that an answer was cut.
    if (!json_ && answer->reason == FinishReason::Length && !std::exchange(warned_, true))
      input_.warn(explainCut(*answer, model_.artifact()));
    input_.answered();
  }

private:
  RequestInput &input_;
  const Model &model_;
  std::deque<ReplySyntax> syntaxes_; ///< Of the open requests.
  Request base_;
  bool json_;
  bool printedIds_ = false, warned_ = false;
};

} // namespace

std::string explainCut(const Completion &answer, const Artifact &artifact) {
  if (answer.promptLength + std::ssize(answer.tokens) == artifact.maxSequenceLength)
    return fmt::format("the answer was cut off: with its prompt it reached the limit of {} tokens "
                       "(compile's --max-seq-len)",
                       artifact.maxSequenceLength);
  return fmt::format("the answer was cut off at {} tokens (--max-new-tokens)",
                     answer.tokens.size());
}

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
