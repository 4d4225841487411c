#include "kernels/cuda/plan/CudaPlans.h"
#include "kernels/shared/DeltaRuleGradient.h"

#include <fmt/core.h>

namespace llmc {
namespace {

constexpr int64_t kWarps = 8;
/// This padding keeps the rows of a tensor-core fragment in different banks.
constexpr delta::Tiling kTiling = {.strip = kWarpSize, .padding = 4};
static_assert(4 * kTiling.floats(kMaxDeltaRuleDim, true) <= 99 * 1024);

CudaKernel kernelFor(const DeltaRuleShape &shape, const char *name, const char *function,
                     int64_t sharedFloats, const char *parameterType = "DeltaRuleArguments") {
  return {.name = name,
          .header = "DeltaRule.cuh",
          .function =
              fmt::format("{}<DeltaRuleKernelShape{{.rule = {{{}, {}, {}, {}}}, .tiling = "
                          "{{{}, {}}}, .warps = {}, .rounds = {}}}>",
                          function, shape.keyHeads, shape.valueHeads, shape.keyDim, shape.valueDim,
                          kTiling.strip, kTiling.padding, kWarps, shape.type == DataType::BF16),
          .parameterType = parameterType,
          .threads = kWarps * kWarpSize,
          .sharedBytes = 4 * sharedFloats};
}

std::vector<Argument> operandsThen(int64_t operands, std::initializer_list<Argument> rest = {}) {
  std::vector<Argument> arguments;
  arguments.reserve(operands + rest.size() + 2);
  for (int64_t operand = 0; operand < operands; ++operand)
    arguments.push_back(Argument::operand(operand));
  arguments.insert(arguments.end(), rest);
  for (const Symbol symbol : {Symbol::Rows, Symbol::Sequences})
    arguments.push_back(Argument::size(Extent::of(symbol)));
  return arguments;
}

Extent sequencesAndPadding() { return {{{Symbol::Sequences}, {Symbol::One}}}; }

std::array<Extent, 3> gridOfStrips(const DeltaRuleShape &shape, Extent first) {
  return {std::move(first), Extent::constant(shape.valueHeads),
          Extent::constant(ceilDiv(shape.valueDim, kTiling.strip))};
}

Launch chunkLaunch(const DeltaRuleShape &shape, std::vector<Argument> arguments,
                   CudaSources &sources) {
  return sources.add(kernelFor(shape, "chunked_delta_rule", "chunkedDeltaRule",
                               kTiling.floats(shape.keyDim, false)),
                     gridOfStrips(shape, sequencesAndPadding()), std::move(arguments));
}

} // namespace

RoutinePlan planCudaDeltaRule(const DeltaRuleProblem &problem, CudaSources sources) {
  const DeltaRuleShape &shape = problem.shape;
  const std::vector<Argument> arguments = operandsThen(DeltaRuleProblem::kOutput + 1);
  const Launch step = sources.add(kernelFor(shape, "step_delta_rule", "stepDeltaRule", 0),
                                  gridOfStrips(shape, Extent::of(Symbol::Rows)), arguments);
  const Launch chunks = chunkLaunch(shape, arguments, sources);
  return sources.finish(
      {.name = "delta_rule",
       .variants = {{.decodeOnly = true, .launches = {step}}, {.launches = {chunks}}}});
}

RoutinePlan planCudaPackedDeltaRule(const PackedDeltaRuleProblem &problem, CudaSources sources) {
  constexpr int64_t kOutput = PackedDeltaRuleProblem::kOutput, kInputs = DeltaRuleProblem::kStarts;
  const DeltaRuleShape &shape = problem.shape;
  Routine routine = {.name = problem.backward ? "delta_rule_backward" : "packed_delta_rule"};
  Launch launch;
  if (problem.backward) {
    const int64_t chunks = delta::chunksBefore(shape.maxRows, shape.maxSequences);
    const Argument states =
        reserveScratch(routine, 4 * shape.valueHeads * chunks * shape.keyDim * kTiling.strip);
    launch =
        sources.add(kernelFor(shape, "delta_rule_gradient", "deltaRuleGradient",
                              kTiling.floats(shape.keyDim, true), "DeltaRuleGradientArguments"),
                    {sequencesAndPadding(), Extent::constant(shape.valueHeads)},
                    operandsThen(PackedDeltaRuleProblem::kFirstGradient + kInputs, {states}));
  } else {
    const Argument none = Argument::bits(0);
    launch = chunkLaunch(
        shape, operandsThen(kOutput, {none, none, none, Argument::operand(kOutput)}), sources);
  }
  routine.variants.push_back({.launches = {launch}});
  return sources.finish(std::move(routine));
}

} // namespace llmc
