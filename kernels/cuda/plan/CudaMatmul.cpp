#include "kernels/cuda/plan/CudaMatmulPlans.h"
#include "kernels/cuda/plan/CudaPlans.h"

#include <fmt/core.h>

#include <cassert>
#include <utility>

namespace llmc {
namespace {

using enum MatmulProblem::Operand;

/// The rows of a tensor-core tile.
constexpr int64_t kFewRows = 16;
constexpr int64_t kMostTileRows = 64;
/// Past these rows, cuBLASLt makes up for the time that widening quantized weights takes.
constexpr int64_t kRowsWorthWidening = 256;
constexpr int64_t kMostWidenedBytes = int64_t{512} << 20;

class MatmulPlanner {
public:
  MatmulPlanner(const MatmulProblem &problem, CudaSources &sources)
      : problem_(problem), sources_(sources), type_(cudaTypeName(problem.factorType())) {}

  Routine plan() {
    if (inStrips()) {
      if (stripsTakeNorm(problem_))
        addVariant(1, tileLaunches({1, 1, 1}));
    } else if (const std::optional<RowMatmulPlan> row = planRowMatmul(problem_)) {
      addVariant(1, {rowLaunch(*row)});
    }
    // Beyond one row, every block would read more f32 input than weights to fold the norm in.
    if (rowsAreLeft() && problem_.norm != NormKind::None)
      start_.push_back(normLaunch());
    scratchOfAll_ = routine_.scratchBytes;

    if (problem_.factorType() != DataType::F32 || inStrips())
      addTensorCoreVariants();
    if (rowsAreLeft() && isQuantized(problem_.weightType))
      addVariant(kUnbounded, widenedLaunches());
    else if (rowsAreLeft())
      addWideVariants(problem_, input_, /*transposed=*/false, start_, routine_, sources_);
    routine_.scratchBytes = std::max(routine_.scratchBytes, mostScratch_);
    routine_.variants.back().maxRows = kUnbounded;
    return std::move(routine_);
  }

private:
  bool rowsAreLeft() const { return rowsServed_ < problem_.maxRows; }
  bool inStrips() const { return problem_.encoding().isGrouped(); }

  /// Variants never run together, so each reserves its scratch from the same place on.
  void addVariant(int64_t maxRows, const std::vector<Launch> &launches) {
    Variant &variant = routine_.variants.emplace_back(Variant{maxRows, false, start_});
    variant.launches.insert(variant.launches.end(), launches.begin(), launches.end());
    rowsServed_ = maxRows;
    mostScratch_ = std::max(mostScratch_, std::exchange(routine_.scratchBytes, scratchOfAll_));
  }

  /// Our own kernels, for as many rows as memory bounds the speed.
  void addTensorCoreVariants() {
    const bool quantized = isQuantized(problem_.weightType);
    if (rowsAreLeft() && !quantized) {
      addVariant(kFewRows, {fewRowLaunch()});
      if (!rowsAreLeft() ||
          problem_.tuning.pick({"tile_kernel", kFewRows + 1, kMostTileRows, 0, {0, 1}}) == 0)
        return;
    }
    for (const int64_t rows : {1, 8})
      if (inStrips() && rowsAreLeft() && rowsServed_ < rows)
        addVariant(rows, tileLaunches({rowsServed_ + 1, rows, rows}));
    for (int64_t rows = std::max(kFewRows, 2 * rowsServed_); rows <= kMostTileRows && rowsAreLeft();
         rows *= 2)
      addVariant(rows, tileLaunches({rowsServed_ + 1, rows, rows}));
    if (quantized && rowsAreLeft()) {
      const bool widens =
          problem_.columns * problem_.sizeK * byteSize(problem_.factorType()) <= kMostWidenedBytes;
      const int64_t rows = widens ? kRowsWorthWidening : problem_.maxRows;
      addVariant(
          rows, tileLaunches({rowsServed_ + 1, rows, kMostTileRows, ceilDiv(rows, kMostTileRows)}));
    }
  }

  Argument gain() const {
    return problem_.norm == NormKind::None ? Argument::bits(0) : Argument::operand(kGain);
  }
  Argument shift() const {
    return problem_.norm == NormKind::Layer ? Argument::operand(kShift) : Argument::bits(0);
  }

  Launch withEpilogue(const CudaKernel &kernel, std::array<Extent, 3> grid,
                      std::vector<Argument> arguments) {
    return sources_.add(kernel, std::move(grid), std::move(arguments), &problem_.epilogue,
                        kFirstEpilogueOperand);
  }

  Launch rowLaunch(const RowMatmulPlan &row) {
    return withEpilogue(row.kernel, {Extent::constant(row.blocks)},
                        {input_, Argument::operand(kWeight), gain(), shift(), Argument::bits(0)});
  }

  /// Later launches take its result as their input.
  Launch normLaunch() {
    const int64_t pieces = problem_.sizeK / vectorWidth(problem_.factorType());
    const int64_t perThread = ceilDiv(pieces, pieces > 1024 ? 512 : 256);
    const int64_t threads = roundUp(ceilDiv(pieces, perThread), kWarpSize);
    const CudaKernel kernel = {
        .name = "norm_rows",
        .header = "Norm.cuh",
        .function = fmt::format("normRows<NormShape{{.sizeK = {}, .threads = {}, .norm = {}}}>",
                                problem_.sizeK, threads, cudaNormText(problem_)),
        .parameterType = fmt::format("NormArguments<{}>", type_),
        .threads = threads};
    input_ = reserveScratch(routine_,
                            problem_.maxRows * problem_.sizeK * byteSize(problem_.factorType()));
    return sources_.add(kernel, {Extent::of(Symbol::Rows)},
                        {Argument::operand(kInput), gain(), shift(), input_});
  }

  Launch fewRowLaunch() {
    // Wide blocks share their input among more weights, but each multiprocessor should get one.
    int64_t tiles = 4;
    while (tiles > 1 && ceilDiv(problem_.columns, 8 * tiles) < kMultiprocessors * 9 / 10)
      tiles /= 2;
    tiles = problem_.tuning.pick({"tiles", 2, kFewRows, tiles, {1, 2, 4}});
    const int64_t chunks = ceilDiv(problem_.sizeK, 32);
    const int64_t chunksPerRound = std::min<int64_t>(4, ceilDiv(chunks, 8));
    const int64_t warps = std::min<int64_t>(8, ceilDiv(chunks, chunksPerRound));
    const CudaKernel kernel = {
        .name = "few_row_matmul",
        .header = "FewRowMatmul.cuh",
        .function = fmt::format("fewRowMatmul<FewRowMatmulShape{{.columns = {}, .sizeK = {}, "
                                ".warps = {}, .tiles = {}, .chunksPerRound = {}}}>",
                                problem_.columns, problem_.sizeK, warps, tiles, chunksPerRound),
        .parameterType = fmt::format("FewRowMatmulArguments<{}, FusedEpilogue>", type_),
        .threads = warps * kWarpSize,
        .residentBlocks = 2};
    return withEpilogue(
        kernel, {Extent::constant(ceilDiv(problem_.columns, 8 * tiles))},
        {input_, Argument::operand(kWeight), Argument::size(Extent::of(Symbol::Rows))});
  }

  std::vector<Launch> tileLaunches(const TileRange &range) {
    TilePlan tile;
    std::vector arguments{input_, Argument::operand(kWeight)};
    if (inStrips()) {
      const bool normed = range.tileRows == 1 && stripsTakeNorm(problem_);
      tile = planStrips(problem_, range, sources_);
      tile.kernel.name = "strip_matmul";
      tile.kernel.function = fmt::format("stripMatmul<{}, {}>", tile.shape, type_);
      tile.kernel.parameterType =
          fmt::format("StripMatmulArguments<{}, FusedEpilogue>", normed ? "float" : type_);
      arguments.insert(arguments.end(), {gain(), shift()});
    } else {
      tile = planTiles(problem_, range, sources_);
      tile.kernel.name = "tile_matmul";
      tile.kernel.function = fmt::format("tileMatmul<{}>", tile.shape);
      tile.kernel.parameterType = fmt::format("TileMatmulArguments<{}, {}, FusedEpilogue>", type_,
                                              cudaTypeName(problem_.weightType));
    }
    const Argument partials =
        tile.splits > 1 ? reserveScratch(routine_, tile.rows * tile.splits * problem_.columns * 4)
                        : Argument::bits(0);
    const Extent parts =
        tile.splits > 1 ? Extent::constant(tile.splits) : Extent::of(Symbol::Rows, 1, tile.rows);
    arguments.insert(arguments.end(), {partials, Argument::size(Extent::of(Symbol::Rows))});
    std::vector launches{withEpilogue(tile.kernel, {parts, Extent::constant(tile.columnBlocks)},
                                      std::move(arguments))};
    if (tile.splits > 1)
      launches.push_back(finishLaunch(partials, DataType::F32, tile.splits));
    return launches;
  }

  /// cuBLASLt on a widened copy of quantized weights.
  std::vector<Launch> widenedLaunches() {
    const DataType type = problem_.factorType();
    // Before their scales, the sums would overflow f16.
    const DataType sumType =
        type == DataType::BF16 && problem_.epilogue.outputType == type ? type : DataType::F32;
    const Argument widened =
        reserveScratch(routine_, problem_.columns * problem_.sizeK * byteSize(type));
    const Argument sums =
        reserveScratch(routine_, problem_.maxRows * problem_.columns * byteSize(sumType));
    const CublasMatmul matmul = {.input = input_,
                                 .weight = widened,
                                 .output = sums,
                                 .rows = Extent::of(Symbol::Rows),
                                 .columns = Extent::constant(problem_.columns),
                                 .sizeK = Extent::constant(problem_.sizeK),
                                 .inputType = type,
                                 .outputType = sumType};
    return {inStrips() ? widenStripsLaunch(sources_, problem_, widened)
                       : widenLaunch(sources_, Argument::operand(kWeight), problem_.weightType,
                                     problem_.columns, problem_.sizeK, widened, type),
            matmul.launch(), finishLaunch(sums, sumType, 1)};
  }

  Launch finishLaunch(const Argument &sums, DataType sumType, int64_t splits) {
    const int64_t runs = ceilDiv(problem_.columns, 8);
    const int64_t threads = std::min<int64_t>(128, roundUp(runs, kWarpSize));
    const bool scaled =
        isQuantized(problem_.weightType) && !inStrips() && problem_.factorType() != DataType::F32;
    const CudaKernel kernel = {
        .name = "finish_sums",
        .header = "SumRun.cuh",
        .function = fmt::format("finishSums<FinishSumsShape{{.columns = {}, .sizeK = {}, "
                                ".threads = {}, .splits = {}, .scaled = {}}}>",
                                problem_.columns, problem_.sizeK, threads, splits, scaled),
        .parameterType =
            fmt::format("FinishSumsArguments<{}, FusedEpilogue>", cudaTypeName(sumType)),
        .threads = threads,
        .wideEpilogue = !problem_.epilogue.wideCode.empty()};
    return withEpilogue(kernel,
                        {Extent::of(Symbol::Rows), Extent::constant(ceilDiv(runs, threads))},
                        {sums, Argument::operand(kWeight)});
  }

  const MatmulProblem &problem_;
  CudaSources &sources_;
  std::string_view type_;
  Argument input_ = Argument::operand(kInput);
  Routine routine_ = {.name = "matmul"};
  std::vector<Launch> start_; ///< Of every later variant.
  int64_t rowsServed_ = 0, scratchOfAll_ = 0, mostScratch_ = 0;
};

} // namespace

std::string cudaNormText(const MatmulProblem &problem) {
  if (problem.norm == NormKind::None)
    return "{}";
  return fmt::format("{{.kind = NormKind::{}, .epsilon = {}, .gainOffset = {}}}",
                     problem.norm == NormKind::Rms ? "Rms" : "Layer", cudaLiteral(problem.epsilon),
                     cudaLiteral(problem.gainOffset));
}

RoutinePlan planCudaMatmul(const MatmulProblem &problem, CudaSources sources) {
  assert(problem.inputType ==
         (problem.norm == NormKind::None ? problem.factorType() : DataType::F32));
  Routine routine = MatmulPlanner(problem, sources).plan();
  return sources.finish(std::move(routine));
}

RoutinePlan planCudaTransposedMatmul(const MatmulProblem &problem, CudaSources sources) {
  assert(problem.norm == NormKind::None && problem.inputType == problem.weightType);
  Routine routine = {.name = "matmul"};
  addWideVariants(problem, Argument::operand(kInput), /*transposed=*/true, {}, routine, sources);
  return sources.finish(std::move(routine));
}

} // namespace llmc
