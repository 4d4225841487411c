// Usage: llmc-kernel-benchmark [PART...], where the parts are listed in main().
#include "tools/benchmarks/kernels/InferenceBenchmark.h"
#include "tools/benchmarks/kernels/TrainingBenchmark.h"

#include <fmt/ranges.h>

#include <ranges>

namespace {

/// Sets a suite up when the first of its parts runs.
template <typename Suite>
Suite &suite() {
  static Suite instance;
  return instance;
}

struct Part {
  std::string_view name;
  void (*run)();
};

} // namespace

int main(int argc, char **argv) {
  using llmc::InferenceBenchmark, llmc::TrainingBenchmark;
  const std::vector<Part> all{
      {"matmuls", [] { suite<InferenceBenchmark>().matmuls(); }},
      {"quantized", [] { suite<InferenceBenchmark>().quantized(); }},
      {"attention", [] { suite<InferenceBenchmark>().attention(); }},
      {"delta-rule", [] { suite<InferenceBenchmark>().deltaRule(); }},
      {"sampling", [] { suite<InferenceBenchmark>().sampling(); }},
      {"experts", [] { suite<InferenceBenchmark>().experts(); }},
      {"gradients", [] { suite<TrainingBenchmark>().gradients(); }},
      {"packed-attention", [] { suite<TrainingBenchmark>().packedAttention(); }},
      {"loss", [] { suite<TrainingBenchmark>().loss(); }},
      {"optimizer", [] { suite<TrainingBenchmark>().optimizer(); }}};
  std::vector<Part> chosen;
  for (const std::string_view name : std::span(argv + 1, argc - 1)) {
    const auto part = std::ranges::find(all, name, &Part::name);
    if (part == all.end()) {
      const auto names = all | std::views::transform(&Part::name);
      llmc::require(llmc::fail("'{}' is none of {}", name, fmt::join(names, ", ")));
    }
    chosen.push_back(*part);
  }
  for (const Part &part : chosen.empty() ? all : chosen)
    part.run();
}
