#include "tools/cli/Run.h"

#include "tools/cli/RankProcess.h"
#include "tools/cli/terminal/Output.h"

namespace llmc {
namespace {

std::string joinIds(std::span<const int32_t> tokens, std::string_view separator) {
  std::string text;
  for (const int32_t token : tokens)
    text.append(text.empty() ? "" : separator).append(std::to_string(token));
  return text;
}

std::string jsonLine(const Completion &answer) {
  return fmt::format("{{\"tokens\": [{}], {}\"finish_reason\": \"{}\"}}\n",
                     joinIds(answer.tokens, ", "),
                     answer.text ? fmt::format("\"text\": {}, ", jsonString(*answer.text)) : "",
                     nameOf(answer.reason));
}

/// Prints each answer as a line of JSON, or streams it as plain text.
class AnswerPrinter : public GenerationClient {
public:
  AnswerPrinter(RequestInput &input, RequestParser &parser, bool json, int64_t maxLength)
      : input_(input), parser_(parser), json_(json), maxLength_(maxLength) {}

  std::optional<Result<Request>> next() override {
    return input_.next(parser_, PromptUse::Generation);
  }
  bool ready() override { return input_.ready(); }
  bool cancelled() override { return outputIsLost(); }

  void stepped(const StepReport & /*step*/) override { input_.showProgress(); }

  void stream(std::span<const int32_t> tokens, std::string_view text) override {
    if (json_)
      return;
    if (parser_.tokenizer())
      input_.print(text);
    else
      input_.print((std::exchange(printedIds_, true) ? " " : "") + joinIds(tokens, " "));
  }

  void answer(const Result<Completion> &answer) override {
    if (!answer.ok())
      return input_.refused(answer.status());
    input_.print(json_ ? jsonLine(*answer) : "\n");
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
  RequestParser &parser_;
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
  LLMC_ASSIGN(const Model model, loadModel(options.model));
  LLMC_ASSIGN(GenerationSettings settings, resolveSettings(model, options.settings));
  const Artifact &artifact = model.executor->artifact();
  LLMC_ASSIGN(RequestParser parser,
              input->makeParser(model.executor->checkpointFolder(), options.model.adapter,
                                artifact.vocabulary, std::move(settings)));
  AnswerPrinter printer(*input, parser, options.input.json, artifact.maxSequenceLength);
  LLMC_TRY(model.engine->generate(printer, parser.tokenizer()));
  return input->outcome();
}

} // namespace llmc
