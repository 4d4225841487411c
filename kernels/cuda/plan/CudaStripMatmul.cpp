#include "kernels/cuda/plan/CudaMatmulPlans.h"

#include <fmt/core.h>

#include <numeric>

namespace llmc {
namespace {

constexpr int64_t kWarps = 8;

/// The kernels' StripFormat.
std::string formatText(const MatmulProblem &problem) {
  const Encoding encoding = problem.encoding();
  const StripLayout layout(encoding, problem.sizeK);
  const auto &[group, subColumns, scaleType, offsets] = encoding.grouping;
  return fmt::format("{{.bits = {}, .isFloat = {}, .group = {}, .subColumns = {}, "
                     ".scaleType = ScaleType::{}, .offsets = {}, .offsetsAt = {}, "
                     ".subScalesAt = {}, .subOffsetsAt = {}, .codesAt = {}, .bytes = {}}}",
                     bitsOf(encoding.element), !encoding.isInteger(), group, subColumns,
                     nameOf(scaleType), offsets, layout.offsetsAt, layout.subScalesAt,
                     layout.subOffsetsAt, layout.codesAt, layout.bytes);
}

class StripPlanner {
public:
  StripPlanner(const MatmulProblem &problem, const TileRange &range, int64_t assignments,
               const CudaSources &sources)
      : problem_(problem), range_(range), rows_(range.tileRows), assignments_(assignments),
        normed_(rows_ == 1 && stripsTakeNorm(problem)),
        // Room for three blocks, or two, so that the next kernel can start to fetch.
        budget_(int64_t{sources.hasLargeSharedMemory() ? 72 : 48} * 1024 - wholeRowBytes()) {}

  TilePlan plan() {
    chooseWarps();
    int64_t stepK = warpsAlongK_ * (rows_ <= 8 ? 128 : 64);
    while (stepK > kBlockCodes * warpsAlongK_ &&
           (3 * stageBytes(stepK) > budget_ || stepK >= 2 * problem_.sizeK))
      stepK /= 2;
    const int64_t steps = ceilDiv(problem_.sizeK, stepK), splits = chooseSplits(steps);
    const int64_t stages = std::clamp<int64_t>(
        std::min(budget_ / stageBytes(stepK), ceilDiv(steps, splits) + 1), 2, 8);
    const int64_t resultBytes = warpsAlongK_ * rows_ * (strips_ * kStripRows + 8) * 4;

    return {.rows = rows_,
            .columnBlocks = blocksFor(strips_),
            .splits = splits,
            .shape = fmt::format("StripShape{{.format = {}, .columns = {}, .sizeK = {}, "
                                 ".rows = {}, .columnWarps = {}, .warpsAlongK = {}, .strips = {}, "
                                 ".stepK = {}, .stages = {}, .splits = {}, .norm = {}}}",
                                 formatText(problem_), problem_.columns, problem_.sizeK, rows_,
                                 columnWarps_, warpsAlongK_, strips_ / columnWarps_, stepK, stages,
                                 splits, normed_ ? cudaNormText(problem_) : "{}"),
            .kernel = {.header = "StripMatmul.cuh",
                       .threads = columnWarps_ * warpsAlongK_ * kWarpSize,
                       .residentBlocks = needsManyRegisters() ? 2 : 3,
                       .sharedBytes =
                           std::max(stages * stageBytes(stepK) + wholeRowBytes(), resultBytes),
                       .wideEpilogue = !problem_.epilogue.wideCode.empty()}};
  }

private:
  int64_t pick(std::string name, int64_t usual, std::vector<int64_t> values) const {
    return problem_.tuning.pick(
        {std::move(name), range_.firstRow, range_.lastRow, usual, std::move(values)});
  }
  int64_t blocksFor(int64_t strips) const { return ceilDiv(problem_.columns, strips * kStripRows); }
  int64_t wholeRowBytes() const {
    return normed_ ? problem_.sizeK * byteSize(problem_.factorType()) : 0;
  }
  bool needsManyRegisters() const { return rows_ > 8 || (normed_ && problem_.sizeK > 4096); }

  /// No less than the Stage of StripSums.cuh.
  int64_t stageBytes(int64_t stepK) const {
    Encoding staged = problem_.encoding();
    staged.grouping.columns = static_cast<int32_t>(std::gcd(stepK, staged.grouping.columns));
    return strips_ * StripLayout(staged, stepK).bytes +
           rows_ * ((normed_ ? 0 : stepK) + 32) * byteSize(problem_.factorType());
  }

  void chooseWarps() {
    // Every block reads all the rows, which should weigh no more than its strips. Beyond that,
    // wide blocks save on the input, but widening keeps up with memory only on 16 warps or more.
    int64_t usual = std::clamp<int64_t>(rows_ / 4, 1, 8);
    while (usual < 4 && blocksFor(2 * usual) * assignments_ >= kMultiprocessors * 19 / 10)
      usual *= 2;
    std::vector<int64_t> values{1, 2, 4, 8};
    std::erase_if(values, [&](int64_t strips) { return 16 * strips < rows_; });
    strips_ = pick("strips", usual, std::move(values));
    columnWarps_ = ceilDiv(strips_, 2);
    // The sums of 32 or 64 rows need the registers of twice as many warps.
    warpsAlongK_ = (rows_ < 32 ? kWarps : kWarps / 2) / columnWarps_;
    while (warpsAlongK_ > 1 && warpsAlongK_ * kBlockCodes >= 2 * problem_.sizeK)
      warpsAlongK_ /= 2;
  }

  int64_t chooseSplits(int64_t steps) const {
    if (range_.tiles > 1)
      return 1;
    int64_t splits = 1;
    while (splits < 8 && 4 * splits <= steps &&
           blocksFor(strips_) * splits < kMultiprocessors * 9 / 10)
      splits *= 2;
    return pick("splits", splits, {ceilDiv(splits, 2), std::min(2 * splits, steps)});
  }

  const MatmulProblem &problem_;
  TileRange range_;
  int64_t rows_, assignments_;
  bool normed_;
  int64_t budget_;                                         ///< Of shared memory, for the stages.
  int64_t strips_ = 0, columnWarps_ = 0, warpsAlongK_ = 0; ///< In a block.
};

} // namespace

bool stripsTakeNorm(const MatmulProblem &problem) {
  return problem.norm != NormKind::None && problem.sizeK <= 32 * kWarps * kWarpSize;
}

TilePlan planStrips(const MatmulProblem &problem, const TileRange &range,
                    const CudaSources &sources, int64_t assignments) {
  return StripPlanner(problem, range, assignments, sources).plan();
}

Launch widenStripsLaunch(CudaSources &sources, const MatmulProblem &problem,
                         const Argument &widened) {
  constexpr int64_t kBlocksPerWarp = 4;
  const CudaKernel kernel = {
      .name = "widen_strips",
      .header = "Strips.cuh",
      .function =
          fmt::format("widenStrips<WidenStripsShape{{.format = {}, .rows = {}, "
                      ".sizeK = {}, .warps = {}, .blocksPerWarp = {}}}>",
                      formatText(problem), problem.columns, problem.sizeK, kWarps, kBlocksPerWarp),
      .parameterType = fmt::format("WidenStripsArguments<{}>", cudaTypeName(problem.factorType())),
      .threads = kWarps * kWarpSize};
  return sources.add(
      kernel,
      {Extent::constant(ceilDiv(problem.columns, kStripRows)),
       Extent::constant(ceilDiv(problem.sizeK, kWarps * kBlocksPerWarp * kBlockCodes))},
      {Argument::operand(MatmulProblem::kWeight), widened});
}

} // namespace llmc
