#include "kernels/problems/CollectivePlans.h"

#include "kernels/abi/Training.h"
#include "kernels/cpu/Arguments.h"
#include "kernels/cuda/plan/CudaSource.h"

#include <fmt/core.h>

#include <bit>
#include <cassert>
#include <numeric>

namespace llmc {
namespace {

Launch callOf(CollectiveKind kind, AxisSet axes, Argument input, Argument output, Argument count,
              int64_t elementBytes, DataType type, int64_t offset = 0) {
  return {.name = kCollectiveCall,
          .arguments = {std::move(input), std::move(output),
                        Argument::bits(static_cast<int64_t>(kind)), Argument::bits(axes),
                        std::move(count), Argument::bits(elementBytes),
                        Argument::bits(static_cast<int64_t>(type)), Argument::bits(offset)}};
}

/// The call wants each rank's part in one piece, and the operands have them interleaved in runs.
class CollectivePlanner {
public:
  CollectivePlanner(const CollectiveProblem &problem, int computeCapability)
      : problem_(problem), sources_(computeCapability) {}

  RoutinePlan plan() && {
    using enum CollectiveKind;
    const CollectiveKind kind = problem_.kind;
    const bool scatters = kind == ReduceScatter || kind == AllToAll;
    const bool gathers = kind == AllGather || kind == AllToAll;
    const Argument input = Argument::operand(CollectiveProblem::kInput);
    const Argument output = Argument::operand(CollectiveProblem::kOutput);
    const int64_t wholeWidth = problem_.width * (kind == AllGather ? problem_.ranks : 1);
    const Arrangement before = arrange(scatters ? problem_.scatterRun : 0, wholeWidth, true, input);
    const Arrangement after = arrange(gathers ? problem_.gatherRun : 0, wholeWidth, false, output);

    const auto variantFor = [&](int64_t maxRows, bool separates, bool mixes) {
      Variant variant{.maxRows = maxRows};
      if (separates)
        variant.launches.push_back(before.launch);
      variant.launches.push_back(callOf(kind, problem_.axes, separates ? before.parts : input,
                                        mixes ? after.parts : output, perRow(problem_.width, 1),
                                        byteSize(problem_.type), problem_.type));
      if (mixes)
        variant.launches.push_back(after.launch);
      return variant;
    };
    if (before.forOneRow != before.forMostRows || after.forOneRow != after.forMostRows)
      routine_.variants.push_back(variantFor(1, before.forOneRow, after.forOneRow));
    routine_.variants.push_back(variantFor(kUnbounded, before.forMostRows, after.forMostRows));
    routine_.name = nameOf(kind);
    return sources_.finish(std::move(routine_));
  }

private:
  /// A kernel between an operand and the parts in scratch, and when it is needed.
  struct Arrangement {
    bool forOneRow = false, forMostRows = false;
    Argument parts;
    Launch launch;
  };

  /// `rows * elements / divisor`. A weight is one row, which may be too long for an Extent.
  Argument perRow(int64_t elements, int64_t divisor) const {
    if (problem_.maxRows == 1)
      return Argument::bits(elements / divisor);
    return Argument::size(Extent::of(Symbol::Rows, elements, divisor));
  }

  /// A row of `operand` has `width` elements, which are the ranks' in turns of `run`.
  Arrangement arrange(int64_t run, int64_t width, bool separates, const Argument &operand) {
    const int64_t turn = run * problem_.ranks;
    if (run == 0 || width * problem_.maxRows <= turn)
      return {};
    assert(width % turn == 0);
    const int64_t size = byteSize(problem_.type);
    const Argument parts = reserveScratch(routine_, problem_.maxRows * width * size);
    const Argument turns = perRow(width, turn), ranks = Argument::bits(problem_.ranks);
    std::vector<Argument> arguments = {separates ? operand : parts, separates ? parts : operand};
    Launch launch;
    if (sources_.computeCapability() == 0) {
      arguments.insert(arguments.end(), {separates ? turns : ranks, separates ? ranks : turns,
                                         Argument::bits(run * size)});
      launch = {.name = cpu::kInterleaveKernel, .arguments = std::move(arguments)};
    } else {
      arguments.push_back(turns);
      launch = cudaLaunch(run * size, width * size, separates, std::move(arguments));
    }
    return {width > turn, true, parts, std::move(launch)};
  }

  Launch cudaLaunch(int64_t runBytes, int64_t rowBytes, bool separates,
                    std::vector<Argument> arguments) {
    constexpr int64_t kThreads = 256, kMostBlocks = 8 * kMultiprocessors;
    constexpr std::string_view kUnits[] = {"unsigned char", "unsigned short", "unsigned",
                                           "unsigned long long", "Vector"};
    const int64_t unit = std::gcd<int64_t>(runBytes, 16);
    const CudaKernel kernel = {
        .name = kInterleavePartsKernel,
        .header = "Interleave.cuh",
        .function = fmt::format("interleaveParts<{}, InterleaveShape{{.ranks = {}, .threads = {}, "
                                ".unitsPerRun = {}, .separates = {}}}>",
                                kUnits[std::countr_zero<uint64_t>(unit)], problem_.ranks, kThreads,
                                runBytes / unit, separates),
        .parameterType = "InterleaveArguments",
        .threads = kThreads};
    Extent blocks =
        Extent::of(Symbol::Rows, std::min(rowBytes / unit, kMostBlocks * kThreads), kThreads);
    blocks.limit = kMostBlocks;
    return sources_.add(kernel, {blocks}, std::move(arguments));
  }

  const CollectiveProblem &problem_;
  CudaSources sources_;
  Routine routine_;
};

} // namespace

RoutinePlan planCollective(const CollectiveProblem &problem, int computeCapability) {
  return CollectivePlanner(problem, computeCapability).plan();
}

RoutinePlan planCollective(const SquareSumExchange &problem) {
  const Launch call = callOf(CollectiveKind::AllReduce, problem.axes, Argument::operand(0),
                             Argument::operand(0), Argument::bits(1), sizeof(double), DataType::F32,
                             offsetof(OptimizerSettings, sumOfSquares));
  return {.routine = {.name = call.name, .variants = {{.launches = {call}}}}};
}

} // namespace llmc
