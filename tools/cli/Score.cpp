#include "tools/cli/Score.h"

#include "tools/cli/RankProcess.h"
#include "tools/cli/terminal/Output.h"

#include <cmath>
#include <numeric>

namespace llmc {
namespace {

struct Likelihood {
  int64_t tokens = 0;
  double logprob = 0;

  /// NaN if no token was scored.
  double perplexity() const { return std::exp(-logprob / static_cast<double>(tokens)); }

  std::string describe(std::string_view label) const {
    if (tokens == 0)
      return fmt::format("{}: no token follows the first\n", label);
    return fmt::format("{}: {} token{} scored, log-probability {:.4f}, perplexity {:.4f}\n", label,
                       tokens, tokens == 1 ? "" : "s", logprob, perplexity());
  }
};

template <typename Float>
std::string jsonNumber(Float value) {
  return std::isfinite(value) ? fmt::format("{}", value) : "null";
}

std::string jsonLine(std::span<const float> logprobs, const Likelihood &likelihood) {
  std::string list;
  for (const float logprob : logprobs)
    list.append(list.empty() ? "" : ", ").append(jsonNumber(logprob));
  return fmt::format("\"logprobs\": [{}], \"perplexity\": {}}}\n", list,
                     jsonNumber(likelihood.perplexity()));
}

class ScorePrinter : public Client {
public:
  ScorePrinter(RequestInput &input, const Model &model, bool json)
      : input_(input), model_(model), json_(json) {}

  std::optional<Result<Request>> next() override {
    return input_.next(model_, {.use = PromptUse::Scoring});
  }
  bool ready() override { return input_.ready(); }
  bool cancelled() override { return outputIsLost(); }

  void answer(const Result<Completion> &answer) override {
    if (!answer.ok())
      return input_.refused(answer.status());
    const std::vector<float> &logprobs = answer->logprobs;
    const Likelihood own{std::ssize(logprobs),
                         std::accumulate(logprobs.begin(), logprobs.end(), 0.0)};
    total_.tokens += own.tokens;
    total_.logprob += own.logprob;
    ++scored_;
    input_.print(json_ ? input_.startOfLine() + jsonLine(logprobs, own)
                       : own.describe(input_.current()));
    input_.answered();
    input_.showProgress();
  }

  void printTotal() {
    if (!json_ && scored_ > 1)
      input_.print(total_.describe("total"));
  }

private:
  RequestInput &input_;
  const Model &model_;
  bool json_;
  Likelihood total_;
  int64_t scored_ = 0;
};

} // namespace

Status score(const ScoreOptions &options) {
  if (!speaksForJob())
    return followFirstRank(options.model);
  LLMC_ASSIGN(const auto input, RequestInput::open(options.input));
  LLMC_ASSIGN(const auto model, loadModel(options.model, input->textOptions()));
  ScorePrinter printer(*input, *model, options.input.json);
  LLMC_TRY(answerInOrder(model->engine(), printer));
  printer.printTotal();
  return input->outcome();
}

} // namespace llmc
