// Holds the gradients of compiled train steps to central differences of their own losses.
#include "runtime/base/Files.h"
#include "runtime/executor/Executor.h"
#include "test/support/Expect.h"
#include "test/support/TemporaryFolder.h"

#include <fmt/format.h>

#include <numeric>
#include <random>
#include <regex>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace llmc {
namespace {

// The table is tied to the head, and the logits have a soft cap.
constexpr char kFrame[] = R"(
transformer.model "rule" max_positions 16 dtype f32
func.func @forward(%ids: tensor<?x?xi32>) -> tensor<?x?x11xf32> {{
  %table = transformer.weight "table" : tensor<11x16xf32>
  %x = transformer.embedding %ids, %table scale 2.0 : tensor<?x?xi32>, tensor<11x16xf32>
  %y = transformer.layer 0 @{}(%x) : (!x) -> !x
  %logits = transformer.linear %y, %table : !x, tensor<11x16xf32>
  %cap = transformer.splat 8.0 : tensor<?x?x11xf32>
  %0 = arith.divf %logits, %cap : tensor<?x?x11xf32>
  %1 = math.tanh %0 : tensor<?x?x11xf32>
  %2 = arith.mulf %1, %cap : tensor<?x?x11xf32>
  return %2 : tensor<?x?x11xf32>
}}
)";

std::string rulesText() { return *readFile("test/compiler/Autodiff/Inputs/rules.mlir", 1 << 20); }

int runLlmc(std::vector<std::string> words) {
  words.insert(words.begin(), LLMC_BINARY);
  std::vector<char *> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string &word) { return word.data(); });
  pid_t child = 0;
  int status = -1;
  if (posix_spawn(&child, LLMC_BINARY, nullptr, nullptr, arguments.data(), environ) == 0)
    waitpid(child, &status, 0);
  return status;
}

/// Two packed sequences. The CPU device's addresses are pointers, and its work is done at once.
class Batch {
public:
  explicit Batch(Executor &executor) : executor_(executor) {
    fill<int32_t>(StepRole::Tokens, {3, 1, 4, 1, 5, 9, 2, 6});
    fill<int32_t>(StepRole::Targets, {1, 4, 1, 5, 10, 2, 6, 0});
    fill<int32_t>(StepRole::Positions, {0, 1, 2, 3, 4, 0, 1, 2});
    fill<int32_t>(StepRole::TokensAfter, {4, 3, 2, 1, 0, 2, 1, 0});
    fill<int32_t>(StepRole::Starts, {0, 5, 8});
    fill<int32_t>(StepRole::NoiseKeys, {11, -5, 977, 1 << 30, 42, 43, -77777, 6});
    fill(StepRole::LossWeights, lossWeights_);
  }

  double loss(Phase phase) {
    EXPECT_OK(executor_.run(phase, {.tokens = 8, .sequences = 2, .context = 5}));
    const auto *logprobs = reinterpret_cast<float *>(executor_.stepArray(StepRole::Logprobs));
    return -std::inner_product(lossWeights_.begin(), lossWeights_.end(), logprobs, 0.0);
  }

  std::span<float> array(BufferRef::Space space, int64_t weight) {
    return {reinterpret_cast<float *>(executor_.address(BufferRef{space, weight})),
            executor_.artifact().weights[weight].bytes() / sizeof(float)};
  }

private:
  template <typename T>
  void fill(StepRole role, const std::vector<T> &values) {
    if (executor_.artifact().findStepArray(role) >= 0)
      std::ranges::copy(values, reinterpret_cast<T *>(executor_.stepArray(role)));
  }

  Executor &executor_;
  std::vector<float> lossWeights_ = {0.125F, 0.25F, 0, 0.125F, 0.125F, 0.125F, 0.125F, 0.125F};
};

struct Case {
  std::string rule, flag;
};

class FiniteDifferences : public testing::TestWithParam<Case> {};

TEST_P(FiniteDifferences, MatchTheBackwardPass) {
  const test::TemporaryFolder folder;
  const std::string model = folder.path() / "model.mlir", artifact = folder.path() / "model.llmc";
  ASSERT_OK(writeFileAtomically(model, rulesText() + fmt::format(kFrame, GetParam().rule)));
  ASSERT_EQ(runLlmc({"compile", model, "-o", artifact, "--target=cpu", "--train=full",
                     "--random-weights", GetParam().flag}),
            0);
  ASSERT_OK_AND_ASSIGN(const auto executor,
                       loadExecutor(artifact, {.threads = 1, .training = true}));

  Batch batch(*executor);
  std::vector<int64_t> trained;
  std::mt19937 random(7);
  const std::vector<Weight> &weights = executor->artifact().weights;
  for (int64_t index = 0; index < std::ssize(weights); ++index)
    if (weights[index].role == WeightRole::Trained) {
      trained.push_back(index);
      for (float &value : batch.array(BufferRef::Space::Weight, index))
        value = static_cast<float>(random() % 2001) / 2000 - 0.5F;
    }
  ASSERT_FALSE(trained.empty());
  EXPECT_NEAR(batch.loss(Phase::Train), batch.loss(Phase::Evaluate), 1e-6);

  // A loss near 3 is good to about 5e-7 in f32, so a difference over 4e-3 is good to about 3e-4.
  // The error of truncation is of the order of the step squared.
  constexpr float kStep = 2e-3F;
  for (const int64_t index : trained) {
    const std::span<float> values = batch.array(BufferRef::Space::Weight, index);
    const std::span<float> gradient = batch.array(BufferRef::Space::Gradient, index);
    const std::string &name = weights[index].pieces[0].tensor;
    EXPECT_GT(std::ranges::max(gradient) - std::ranges::min(gradient), 3e-3)
        << name << " is too flat to tell";
    for (size_t at = 0; at < values.size(); ++at) {
      const float value = values[at];
      values[at] = value + kStep;
      const double above = batch.loss(Phase::Evaluate);
      values[at] = value - kStep;
      const double slope = (above - batch.loss(Phase::Evaluate)) / (2 * kStep);
      values[at] = value;
      ASSERT_NEAR(gradient[at], slope, 3e-4 + 2e-3 * std::abs(slope)) << name << "[" << at << "]";
    }
  }
}

std::vector<Case> allCases() {
  const std::string text = rulesText();
  const std::regex function(R"(func\.func private @(\w+))");
  std::vector<Case> cases;
  for (std::sregex_iterator match(text.begin(), text.end(), function), end; match != end; ++match)
    for (const char *flag : {"--recompute=none", "--recompute=full", "--no-fusion"})
      cases.push_back({(*match)[1], flag});
  cases.push_back({"matmul", "--no-tuned-products"});
  cases.push_back({"experts", "--no-tuned-products"});
  return cases;
}

INSTANTIATE_TEST_SUITE_P(Rules, FiniteDifferences, testing::ValuesIn(allCases()),
                         [](const auto &info) {
                           return info.param.rule +
                                  std::regex_replace(info.param.flag, std::regex("[-=]+"), "_");
                         });

} // namespace
} // namespace llmc
