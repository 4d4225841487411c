#include "kernels/cuda/plan/CudaPlans.h"
#include "kernels/cuda/plan/CudaWarpgroupMatmul.h"

#include <fmt/core.h>

namespace llmc {
namespace {

using enum HeadLossProblem::Operand;

/// Each chunk reads and writes the weight's whole gradient, which only many rows pay for.
constexpr int64_t kMostChunkBytes = int64_t{1} << 30;
/// Chunks are whole tiles of a matmul.
constexpr int64_t kTileRows = 128;
/// Below these rows and tokens, the kernels of ShiftedHead.cuh would leave most of the GPU idle.
constexpr int64_t kLeastShifted = 1024;

class HeadLossPlanner {
public:
  HeadLossPlanner(const HeadLossProblem &problem, CudaSources &sources)
      : problem_(problem), sources_(sources), stride_(roundUp(problem.vocabulary, 64)),
        differentiates_(problem.inputGradient || problem.weightGradient) {}

  /// One variant: a chunk that lies past the step's rows does nothing.
  Routine plan() {
    const bool shifts = sources_.hasWarpgroups() && problem_.type == DataType::BF16 &&
                        problem_.sizeK % 8 == 0 &&
                        std::min(problem_.maxRows, problem_.vocabulary) >= kLeastShifted;
    routine_.variants.push_back({.launches = shifts ? shiftedLaunches() : logitLaunches()});
    return std::move(routine_);
  }

private:
  /// Some of the step's rows.
  struct Chunk {
    int64_t first;
    Extent end;
  };
  /// Some of the vocabulary.
  struct Span {
    int64_t first, count;
  };

  std::vector<Chunk> chunksOf(int64_t chunkRows) const {
    std::vector<Chunk> chunks;
    for (int64_t first = 0; first < problem_.maxRows; first += chunkRows)
      chunks.push_back({first, {Extent::of(Symbol::Rows).terms, first + chunkRows}});
    return chunks;
  }

  /// f32 logits, a pass that makes their gradient, and the matmuls of that.
  std::vector<Launch> logitLaunches() {
    const bool narrowCopy = differentiates_ && problem_.type != DataType::F32;
    const int64_t chunkRows = chooseChunkRows(stride_ * (narrowCopy ? 6 : 4), 4096);
    logits_ = reserveScratch(routine_, chunkRows * stride_ * 4);
    gradient_ = narrowCopy ? reserveScratch(routine_, chunkRows * stride_ * 2) : logits_;

    Launch loss = lossLaunch(chunkRows);
    std::vector<Launch> launches;
    for (const Chunk &chunk : chunksOf(chunkRows)) {
      for (const Span &span : spans())
        launches.push_back(logitMatmul(chunk, span).launch());
      loss.arguments.back() = Argument::bits(chunk.first);
      launches.push_back(loss);
      addGradientMatmuls(chunk, Argument::operand(kInput), chunk.first, launches);
    }
    return launches;
  }

  /// The steps of ShiftedHead.cuh.
  std::vector<Launch> shiftedLaunches() {
    const int64_t chunkRows = chooseChunkRows(stride_ * 2, 8192), warps = 4;
    const WarpgroupMatmulPlan tiles = {problem_.vocabulary, problem_.sizeK};
    const auto reserveRows = [&](bool needed, int64_t rowBytes) {
      return needed ? reserveScratch(routine_, chunkRows * rowBytes) : Argument::bits(0);
    };
    gradient_ = reserveRows(differentiates_, stride_ * 2);
    const Argument scaledInput = reserveRows(problem_.weightGradient, problem_.sizeK * 2);
    std::vector<Argument> shared;
    for (int operand = kInput; operand <= kInputGradient; ++operand)
      shared.push_back(Argument::operand(operand));
    shared.insert(shared.end(),
                  {gradient_, scaledInput, reserveRows(true, 16),
                   reserveRows(true, ceilDiv(problem_.vocabulary, tiles.tileColumns) * 8),
                   reserveScratch(routine_, 4), WarpgroupMatmulPlan::reserveMaps(routine_)});

    const std::string shape = fmt::format(
        "ShiftedHeadShape{{.matmul = {}, .stride = {}, .softCap = {}, .inputGradient = {}, "
        ".weightGradient = {}}}",
        tiles.shape(), stride_, cudaLiteral(problem_.softCap), problem_.inputGradient,
        problem_.weightGradient);
    const auto kernel = [&](const char *name, const std::string &function) {
      return CudaKernel{name, "ShiftedHead.cuh", function, "ShiftedHeadArguments<bf16>",
                        warps * kWarpSize};
    };
    const auto rowStep = [&](const char *name, const char *step) {
      return sources_.add(kernel(name, fmt::format("stepHeadRows<{}, HeadStep::{}>", shape, step)),
                          {Extent::constant(ceilDiv(chunkRows, warps))}, shared);
    };
    const Launch multiply =
        sources_.add(tiles.complete(kernel("head_matmul", fmt::format("multiplyHead<{}>", shape))),
                     WarpgroupMatmulPlan::grid(), shared);
    const Launch find = rowStep("find_shifts", "FindShift");
    const Launch raise = rowStep("raise_shifts", "RaiseShift");
    const Launch finish = rowStep("finish_loss", "Finish");
    const Launch scale =
        problem_.inputGradient ? rowStep("scale_gradient", "ScaleGradient") : Launch();

    std::vector<Launch> launches;
    for (const Chunk &chunk : chunksOf(chunkRows)) {
      const auto add = [&](Launch launch, bool repeats = false) {
        launch.arguments.insert(launch.arguments.end(),
                                {Argument::bits(chunk.first), Argument::size(chunk.end),
                                 Argument::bits(repeats ? 1 : 0)});
        launches.push_back(std::move(launch));
      };
      add(find);
      add(multiply);
      add(raise);
      add(multiply, /*repeats=*/true);
      add(finish);
      addGradientMatmuls(chunk, scaledInput, 0, launches);
      if (problem_.inputGradient)
        add(scale);
    }
    return launches;
  }

  /// The chunk's inputs start at `firstRow` of `input`.
  void addGradientMatmuls(const Chunk &chunk, const Argument &input, int64_t firstRow,
                          std::vector<Launch> &launches) const {
    for (const Span &span : spans()) {
      if (problem_.inputGradient)
        launches.push_back(inputGradientMatmul(chunk, span).launch());
      if (problem_.weightGradient)
        launches.push_back(weightGradientMatmul(chunk, span, input, firstRow).launch());
    }
  }

  /// As few chunks as the limits allow, of about one size.
  int64_t chooseChunkRows(int64_t rowBytes, int64_t mostRows) const {
    const int64_t most =
        std::clamp(kMostChunkBytes / rowBytes / kTileRows * kTileRows, kTileRows, mostRows);
    const int64_t even = ceilDiv(problem_.maxRows, ceilDiv(problem_.maxRows, most));
    return std::min(roundUp(even, kTileRows), problem_.maxRows);
  }

  /// cuBLASLt's fast kernels want sizes in multiples of 16 bytes, so the last few tokens of an odd
  /// vocabulary get matmuls of their own.
  std::vector<Span> spans() const {
    const int64_t rest = problem_.vocabulary % vectorWidth(problem_.type);
    const int64_t bulk = problem_.vocabulary - rest;
    if (rest == 0 || bulk == 0)
      return {{0, problem_.vocabulary}};
    return {{0, bulk}, {bulk, rest}};
  }

  CublasMatmul logitMatmul(const Chunk &chunk, const Span &span) const {
    return {.input = Argument::operand(kInput),
            .weight = Argument::operand(kWeight),
            .output = logits_,
            .rows = chunk.end,
            .columns = Extent::constant(span.count),
            .sizeK = Extent::constant(problem_.sizeK),
            .inputType = problem_.type,
            .inputLayout = {.offset = chunk.first * problem_.sizeK},
            .weightLayout = {.offset = span.first * problem_.sizeK},
            .outputLayout = {.offset = span.first, .stride = stride_},
            .skippedRows = chunk.first};
  }

  CublasMatmul inputGradientMatmul(const Chunk &chunk, const Span &span) const {
    const Argument output = Argument::operand(kInputGradient);
    return {.input = gradient_,
            .weight = Argument::operand(kWeight),
            .output = output,
            .addend = span.first == 0 ? Argument::bits(0) : output,
            .rows = chunk.end,
            .columns = Extent::constant(problem_.sizeK),
            .sizeK = Extent::constant(span.count),
            .inputType = problem_.type,
            .inputLayout = {.offset = span.first, .stride = stride_},
            .weightLayout = {.offset = span.first * problem_.sizeK, .transposed = 1},
            .outputLayout = {.offset = chunk.first * problem_.sizeK},
            .skippedRows = chunk.first};
  }

  CublasMatmul weightGradientMatmul(const Chunk &chunk, const Span &span, const Argument &input,
                                    int64_t firstRow) const {
    const Argument output = Argument::operand(kWeightGradient);
    return {.input = gradient_,
            .weight = input,
            .output = output,
            .addend = problem_.accumulate || chunk.first > 0 ? output : Argument::bits(0),
            .rows = Extent::constant(span.count),
            .columns = Extent::constant(problem_.sizeK),
            .sizeK = chunk.end,
            .inputType = problem_.type,
            .inputLayout = {.offset = span.first, .stride = stride_, .transposed = 1},
            .weightLayout = {.offset = firstRow * problem_.sizeK, .transposed = 1},
            .outputLayout = {.offset = span.first * problem_.sizeK},
            .skippedK = chunk.first};
  }

  /// Its last word is the chunk's first row.
  Launch lossLaunch(int64_t chunkRows) {
    const int64_t threads =
        std::min<int64_t>(1024, roundUp(ceilDiv(problem_.vocabulary, 16), kWarpSize));
    const CudaKernel kernel = {
        .name = "cross_entropy",
        .header = "CrossEntropy.cuh",
        .function = fmt::format("crossEntropy<CrossEntropyShape{{.vocabulary = {}, .stride = {}, "
                                ".threads = {}, .softCap = {}, .differentiates = {}}}>",
                                problem_.vocabulary, stride_, threads,
                                cudaLiteral(problem_.softCap), differentiates_),
        .parameterType = fmt::format("CrossEntropyArguments<{}>", cudaTypeName(problem_.type)),
        .threads = threads};
    Extent blocks = Extent::of(Symbol::Rows);
    blocks.limit = chunkRows;
    return sources_.add(kernel, {blocks},
                        {logits_, gradient_, Argument::operand(kTargets),
                         Argument::operand(kLossWeights), Argument::operand(kLogprobs),
                         Argument::size(Extent::of(Symbol::Rows)), Argument::bits(0)});
  }

  const HeadLossProblem &problem_;
  CudaSources &sources_;
  int64_t stride_; ///< Of the rows of logits and of their gradient.
  bool differentiates_;
  Argument logits_, gradient_;
  Routine routine_ = {.name = "head_loss"};
};

} // namespace

RoutinePlan planCudaHeadLoss(const HeadLossProblem &problem, CudaSources sources) {
  Routine routine = HeadLossPlanner(problem, sources).plan();
  return sources.finish(std::move(routine));
}

} // namespace llmc
