#include "kernels/problems/CollectivePlans.h"

#include "kernels/abi/Training.h"

#include <cassert>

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
  CollectivePlanner(const CollectiveProblem &problem,
                    const std::function<Launch(const Interleaving &)> &interleave)
      : problem_(problem), interleave_(interleave) {}

  Routine plan() && {
    using enum CollectiveKind;
    const CollectiveKind kind = problem_.kind;
    const bool scatters = kind == ReduceScatter || kind == AllToAll;
    const bool gathers = kind == AllGather || kind == AllToAll;
    const Argument input = Argument::operand(CollectiveProblem::kInput);
    const Argument output = Argument::operand(CollectiveProblem::kOutput);
    const int64_t wholeWidth = problem_.wholeWidth();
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
    return std::move(routine_);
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
    const Argument parts = Argument::scratch(routine_.scratchBytes);
    routine_.scratchBytes += roundUp(problem_.maxRows * width * size, 256);
    return {
        width > turn, true, parts,
        interleave_({separates ? operand : parts, separates ? parts : operand, perRow(width, turn),
                     problem_.ranks, run * size, width * size, separates})};
  }

  const CollectiveProblem &problem_;
  const std::function<Launch(const Interleaving &)> &interleave_;
  Routine routine_;
};

} // namespace

Routine planCollective(const CollectiveProblem &problem,
                       const std::function<Launch(const Interleaving &)> &interleave) {
  return CollectivePlanner(problem, interleave).plan();
}

Routine planCollective(const SquareSumExchange &problem) {
  const Launch call =
      callOf(CollectiveKind::AllReduce, problem.axes, Argument::operand(0), Argument::operand(0),
             Argument::bits(1), sizeof(double), DataType::F32, kHostSettingsBytes);
  return {.name = call.name, .variants = {{.launches = {call}}}};
}

} // namespace llmc
