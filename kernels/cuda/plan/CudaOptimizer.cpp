#include "kernels/cuda/plan/CudaOptimizer.h"

#include <fmt/core.h>

#include <cassert>

namespace llmc {
namespace {

constexpr int64_t kThreads = 256, kResidentBlocks = 4;

/// A launch's arguments, which end in an entry for each parameter.
struct Table {
  std::vector<Argument> arguments;
  int64_t blocks = 0;

  /// Ends an entry with its TableExtent.
  void addExtent(int64_t elements) {
    blocks += std::clamp<int64_t>(ceilDiv(elements, 16 * kThreads), 1,
                                  kResidentBlocks * kMultiprocessors);
    arguments.insert(arguments.end(), {Argument::bits(elements), Argument::bits(blocks)});
  }

  Variant variant(const char *name, std::string_view function, std::string parameterType,
                  CudaSources &sources) const {
    const CudaKernel kernel = {.name = name,
                               .header = "Optimizer.cuh",
                               .function = fmt::format("{}<{}>", function, kThreads),
                               .parameterType = std::move(parameterType),
                               .threads = kThreads,
                               .residentBlocks = kResidentBlocks};
    return {.launches = {sources.add(kernel, {Extent::constant(blocks)}, arguments)}};
  }
};

} // namespace

RoutinePlan planCudaOptimizer(std::span<const SquareSumProblem> problems, CudaSources sources) {
  using enum SquareSumProblem::Operand;
  assert(problems.size() <= kMostSquareSums);
  Table table{{Argument::operand(kSettings), Argument::scratch(0), Argument::counters(0)}};
  int64_t first = 0;
  for (const SquareSumProblem &problem : problems) {
    table.arguments.push_back(Argument::operand(first + kGradient));
    table.arguments.push_back(Argument::bits(problem.copies));
    table.addExtent(problem.elements);
    first += kSettings + 1;
  }
  const Variant variant = table.variant(
      "sum_squares", "sumSquares", fmt::format("SquareSumArguments<{}>", problems.size()), sources);
  return sources.finish({.name = "square_sum",
                         .variants = {variant},
                         .scratchBytes = roundUp(table.blocks * 8, 256),
                         .counterBytes = 4});
}

RoutinePlan planCudaOptimizer(std::span<const AdamWProblem> problems, CudaSources sources) {
  using enum AdamWProblem::Operand;
  assert(problems.size() <= kMostAdamWs);
  Table table{{Argument::operand(kSettings)}};
  DataType narrow = DataType::BF16;
  int64_t first = 0;
  for (const AdamWProblem &problem : problems) {
    const bool isOwnMaster = problem.type == DataType::F32;
    narrow = isOwnMaster ? narrow : problem.type;
    table.arguments.push_back(isOwnMaster ? Argument::bits(0) : Argument::operand(first + kWeight));
    for (const int64_t operand : {kMaster, kGradient, kFirstMoment, kSecondMoment})
      table.arguments.push_back(Argument::operand(first + operand));
    table.addExtent(problem.elements);
    first += kSettings + 1;
  }
  const Variant variant = table.variant(
      "adamw", "applyAdamW",
      fmt::format("AdamWArguments<{}, {}>", cudaTypeName(narrow), problems.size()), sources);
  return sources.finish({.name = "adamw", .variants = {variant}});
}

} // namespace llmc
