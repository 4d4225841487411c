#include "tools/llmc/doctor/GpuChecks.h"

#include <cmath>
#include <mutex>

namespace llmc {
namespace {

constexpr int kVocabulary = 200, kNewTokens = 6;
constexpr std::string_view kDense = R"({"model_type": "llama", "vocab_size": 200,
    "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2,
    "num_key_value_heads": 1, "head_dim": 64, "bos_token_id": null, "eos_token_id": null})";
constexpr std::string_view kExperts = R"({"model_type": "mixtral", "vocab_size": 200,
    "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2,
    "num_key_value_heads": 1, "num_local_experts": 4, "num_experts_per_tok": 2,
    "bos_token_id": null, "eos_token_id": null})";

/// The GPU rounds the inputs of matmuls to bf16's 8 bits, and the CPU does not. These models'
/// logits stay below 4, where a few such roundings add up to 4 * 4 * 2^-8 at most.
constexpr double kBf16Tolerance = 1.0 / 16;

constexpr GpuCheck kChecks[] = {
    {"generation in bf16", kDense, "bf16", false, kBf16Tolerance},
    {"generation with experts in f32", kExperts, "f32", false, 1e-4},
    // A loss and a norm are means over many tokens, whose errors mostly cancel.
    {"training in bf16", kDense, "bf16", true, kBf16Tolerance / 8}};

using Tokens = std::vector<int>;

/// There are more than a batch holds, so one joins while others decode. The longest has a context
/// that attention splits.
std::vector<Tokens> samplePrompts() {
  std::vector<Tokens> prompts;
  int drawn = 0;
  for (const int length : {150, 2, 17, 9, 33})
    for (Tokens &prompt = prompts.emplace_back(); std::ssize(prompt) < length; ++drawn)
      prompt.push_back((drawn * drawn / 3 + 7 * drawn) % kVocabulary);
  return prompts;
}

/// JSON has null for a number that is not finite.
double numberOf(const Json &value) { return value.is_number() ? value.get<double>() : NAN; }

class Comparison {
public:
  Comparison(const GpuCheck &check, const Workbench &bench) : check_(check), bench_(bench) {}

  Result<std::string> run() {
    LLMC_TRY(writeFileAtomically(bench_.pathOf("config.json"), check_.config));
    for (const char *target : {"cpu", "cuda"})
      LLMC_TRY(compile(target).within(fmt::format("for {}", target)));
    LLMC_TRY(check_.trains ? compareTraining() : compareGeneration());
    return fmt::format("the largest error is {:.1e}, and {:.1e} is allowed", largestError_,
                       check_.tolerance);
  }

private:
  Status compile(const std::string &target) const {
    std::vector<std::string> words = {"compile", bench_.pathOf("config.json"), "--random-weights"};
    words.insert(words.end(), {"-o", bench_.pathOf(target), "--target", target});
    words.insert(words.end(), {"--dtype", std::string(check_.dataType)});
    words.insert(words.end(), {"--max-batch", "4", "--max-seq-len", "160"});
    if (check_.trains)
      words.insert(words.end(), {"--train", "full"});
    return bench_.run(words);
  }

  /// Runs a command on `target`'s artifact. `words` ends in the flag that names the file of `rows`.
  Result<std::vector<Json>> ask(const std::string &target, std::vector<std::string> words,
                                const std::vector<Tokens> &rows) const {
    std::vector<Json> lines;
    lines.reserve(rows.size());
    for (const Tokens &row : rows)
      lines.push_back({{"tokens", row}});
    LLMC_ASSIGN(words.emplace_back(), bench_.writeLines("rows.jsonl", lines));
    words.push_back(bench_.pathOf(target));
    // A GPU in exclusive mode takes one process at a time.
    static std::mutex gpuInUse;
    const auto turn = target == "cpu" ? std::unique_lock<std::mutex>() : std::unique_lock(gpuInUse);
    return bench_.ask(std::move(words)).within(target == "cpu" ? "on the CPU" : "on the GPU");
  }

  Status holdTo(double error, std::string_view what) {
    if (!(error <= check_.tolerance))
      return fail("{} is off by {:.1e} on the GPU, and {:.1e} is allowed", what, error,
                  check_.tolerance);
    largestError_ = std::max(largestError_, error);
    return {};
  }

  Status compareGeneration() {
    const std::vector<Tokens> prompts = samplePrompts();
    LLMC_ASSIGN(const auto wanted, ask("cpu", {"score", "--input"}, prompts));
    LLMC_ASSIGN(const auto got, ask("cuda", {"score", "--input"}, prompts));
    for (size_t row = 0; row < prompts.size(); ++row)
      for (size_t place = 0; place + 1 < prompts[row].size(); ++place)
        LLMC_TRY(holdTo(std::abs(numberOf(got.at(row).at("logprobs").at(place)) -
                                 numberOf(wanted.at(row).at("logprobs").at(place))),
                        "a log-probability"));
    return compareAnswers(prompts);
  }

  /// Rounding may tip a near-tie, after which two answers have nothing in common. So where they
  /// part, the CPU must find both tokens about as likely.
  Status compareAnswers(const std::vector<Tokens> &prompts) const {
    const std::vector<std::string> greedy = {
        "run", "--temperature", "0", "--max-new-tokens", std::to_string(kNewTokens), "--input"};
    LLMC_ASSIGN(const auto wanted, ask("cpu", greedy, prompts));
    LLMC_ASSIGN(const auto got, ask("cuda", greedy, prompts));
    for (size_t row = 0; row < prompts.size(); ++row) {
      const Tokens ours = wanted.at(row).at("tokens"), theirs = got.at(row).at("tokens");
      if (theirs.size() != ours.size())
        return fail("the GPU gave {} tokens, and the CPU {}", theirs.size(), ours.size());
      const auto [best, picked] = std::ranges::mismatch(ours, theirs);
      if (best == ours.end())
        continue;
      std::vector<Tokens> forks(2, prompts[row]);
      forks[0].insert(forks[0].end(), ours.begin(), best + 1);
      forks[1].insert(forks[1].end(), theirs.begin(), picked + 1);
      LLMC_ASSIGN(const auto scores, ask("cpu", {"score", "--input"}, forks));
      const double gap = numberOf(scores.at(0).at("logprobs").back()) -
                         numberOf(scores.at(1).at("logprobs").back());
      if (!(gap <= 2 * check_.tolerance))
        return fail("the GPU picked a token whose log-probability is {:.1e} below the best", gap);
    }
    return {};
  }

  /// Both steps take the same rows, so the second loss shows whether the update was right.
  Status compareTraining() {
    std::vector<Tokens> rows = samplePrompts();
    rows.pop_back();
    const auto train = [&](const std::string &target) {
      return ask(target,
                 {"train", "--steps", "2", "--lr", "1e-3", "--no-shuffle", "-o",
                  bench_.pathOf(target + "-trained"), "--data"},
                 rows);
    };
    LLMC_ASSIGN(const auto wanted, train("cpu"));
    LLMC_ASSIGN(const auto got, train("cuda"));
    for (const size_t step : {0, 1}) {
      const auto both = [&](const char *key) {
        return std::pair(numberOf(got.at(step).at(key)), numberOf(wanted.at(step).at(key)));
      };
      const auto [loss, wantedLoss] = both("loss");
      const auto [norm, wantedNorm] = both("grad_norm");
      LLMC_TRY(holdTo(std::abs(loss - wantedLoss), "a loss"));
      LLMC_TRY(holdTo(std::abs(norm / wantedNorm - 1), "a gradient's norm"));
    }
    return {};
  }

  const GpuCheck &check_;
  const Workbench &bench_;
  double largestError_ = 0;
};

} // namespace

std::span<const GpuCheck> gpuChecks() { return kChecks; }

Result<std::string> runGpuCheck(const GpuCheck &check, Deadline deadline) {
  LLMC_ASSIGN(const Workbench bench, Workbench::open(deadline));
  try {
    return Comparison(check, bench).run();
  } catch (const std::exception &error) {
    return fail("a command's output is incomplete: {}", error.what());
  }
}

} // namespace llmc
