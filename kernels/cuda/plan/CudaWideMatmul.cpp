// Matmuls of many rows: cuBLASLt and then the epilogue, or on Hopper one kernel that does both.
#include "kernels/cuda/plan/CudaPlans.h"
#include "kernels/cuda/plan/CudaWarpgroupMatmul.h"

#include <fmt/core.h>

namespace llmc {
namespace {

using enum MatmulProblem::Operand;

class WideMatmulPlanner {
public:
  WideMatmulPlanner(const MatmulProblem &problem, const Argument &input, bool transposed,
                    Routine &routine, CudaSources &sources)
      : problem_(problem), epilogue_(problem.epilogue), input_(input), transposed_(transposed),
        routine_(routine), sources_(sources) {}

  void addVariants(const std::vector<Launch> &before) {
    const std::vector<Span> spans = chooseSpans();
    int64_t mostUnfusedRows = 0;
    for (const Span &span : spans)
      mostUnfusedRows = span.fused ? mostUnfusedRows : span.maxRows;
    std::vector<Launch> unfused, fused;
    for (const Span &span : spans) {
      std::vector<Launch> &own = span.fused ? fused : unfused;
      if (own.empty())
        own = span.fused ? std::vector{fusedLaunch()} : unfusedLaunches(mostUnfusedRows);
      routine_.variants.push_back({.maxRows = span.maxRows, .launches = before});
      std::ranges::copy(own, std::back_inserter(routine_.variants.back().launches));
    }
  }

private:
  /// Rows that have one variant.
  struct Span {
    int64_t minRows, maxRows;
    bool fused;
  };

  /// For few rows or part-filled waves, cuBLASLt has tiles that fit better.
  std::vector<Span> chooseSpans() const {
    constexpr int64_t kStep = WarpgroupMatmulPlan::kTileRows;
    const int64_t served = routine_.variants.empty() ? 0 : routine_.variants.back().maxRows;
    int64_t unfused = problem_.maxRows;
    while (canFuse() && unfused > std::max(served, 2 * kStep) && tiles().keepsGpuBusy(unfused))
      unfused = (unfused - 1) / kStep * kStep;
    std::vector<Span> spans;
    if (unfused > served)
      spans.push_back({served + 1, unfused, false});
    if (unfused < problem_.maxRows)
      spans.push_back({std::max(unfused, served) + 1, problem_.maxRows, true});
    for (Span &span : spans)
      span.fused =
          canFuse() &&
          problem_.tuning.pick(
              {"fused_epilogue", span.minRows, span.maxRows, span.fused ? 1 : 0, {0, 1}}) == 1;
    return spans;
  }

  /// An epilogue that rounds its results to the model's type can take its sums in that type too.
  DataType sumType() const {
    const bool rounds = epilogue_.takesRoundedSums || epilogue_.outputType == problem_.weightType;
    return rounds ? problem_.weightType : DataType::F32;
  }

  bool libraryDoesAll() const {
    return epilogue_.form != Epilogue::Form::General &&
           (epilogue_.outputType == DataType::F32 || epilogue_.outputType == problem_.weightType);
  }

  bool canFuse() const {
    return sources_.hasWarpgroups() && !libraryDoesAll() && !epilogue_.wideCode.empty() &&
           sumType() != DataType::F32 && problem_.sizeK % 8 == 0;
  }

  /// A short matmul leaves its epilogue little time, so that gets more warps and the sums fewer
  /// registers.
  WarpgroupMatmulPlan tiles() const {
    const bool shallow = problem_.sizeK <= 1024;
    return {problem_.columns, problem_.sizeK, transposed_, shallow ? 192 : 256, shallow ? 7 : 3};
  }

  Launch fusedLaunch() {
    const CudaKernel kernel = tiles().complete(
        {.name = "warpgroup_matmul",
         .header = "WarpgroupMatmul.cuh",
         .function = fmt::format("warpgroupMatmul<WarpgroupMatmulShape{}>", tiles().shape()),
         .parameterType = fmt::format("WarpgroupMatmulArguments<{}, FusedEpilogue>",
                                      cudaTypeName(problem_.weightType)),
         .wideEpilogue = true});
    return sources_.add(kernel, WarpgroupMatmulPlan::grid(),
                        {input_, Argument::operand(kWeight),
                         WarpgroupMatmulPlan::reserveMaps(routine_),
                         Argument::size(Extent::of(Symbol::Rows))},
                        &epilogue_, kFirstEpilogueOperand);
  }

  Launch thinLaunch() {
    const int64_t warps = 8;
    const CudaKernel kernel = {
        .name = "thin_matmul",
        .header = "ThinMatmul.cuh",
        .function = fmt::format("thinMatmul<ThinMatmulShape{{.columns = {}, .sizeK = {}, "
                                ".transposed = {}, .warps = {}}}>",
                                problem_.columns, problem_.sizeK, transposed_, warps),
        .parameterType = fmt::format("ThinMatmulArguments<{}, FusedEpilogue>",
                                     cudaTypeName(problem_.weightType)),
        .threads = warps * kWarpSize,
        .residentBlocks = 2};
    return sources_.add(
        kernel, {Extent::of(Symbol::Rows, 1, 16)},
        {input_, Argument::operand(kWeight), Argument::size(Extent::of(Symbol::Rows))}, &epilogue_,
        kFirstEpilogueOperand);
  }

  Launch cublasLaunch(const Argument &output, DataType outputType, const Argument &addend) const {
    const CublasMatmul matmul = {.input = input_,
                                 .weight = Argument::operand(kWeight),
                                 .output = output,
                                 .addend = addend,
                                 .rows = Extent::of(Symbol::Rows),
                                 .columns = Extent::constant(problem_.columns),
                                 .sizeK = Extent::constant(problem_.sizeK),
                                 .inputType = problem_.weightType,
                                 .outputType = outputType,
                                 .weightLayout = {.transposed = transposed_ ? 1 : 0}};
    return matmul.launch();
  }

  std::vector<Launch> unfusedLaunches(int64_t maxRows) {
    if (isThin(problem_.columns, problem_.sizeK, problem_.weightType))
      return {thinLaunch()};
    const Argument none = Argument::bits(0);
    if (libraryDoesAll())
      return {cublasLaunch(Argument::operand(kFirstEpilogueOperand), epilogue_.outputType,
                           epilogue_.form == Epilogue::Form::AddResidual
                               ? Argument::operand(kFirstEpilogueOperand + 1)
                               : none)};
    const Argument sums =
        reserveScratch(routine_, maxRows * problem_.columns * byteSize(sumType()));
    return {cublasLaunch(sums, sumType(), none),
            epilogue_.wideCode.empty() ? pairEpilogueLaunch(sums) : wideEpilogueLaunch(sums)};
  }

  CudaKernel epilogueKernel(std::string function, std::string_view arguments,
                            int64_t threads) const {
    return {.name = "matmul_epilogue",
            .header = "MatmulEpilogue.cuh",
            .function = std::move(function),
            .parameterType =
                fmt::format("{}<{}, FusedEpilogue>", arguments, cudaTypeName(sumType())),
            .threads = threads};
  }

  Launch wideEpilogueLaunch(const Argument &sums) {
    const int64_t threads = 128, rowsPerThread = 2, runs = problem_.columns / 8;
    CudaKernel kernel =
        epilogueKernel(fmt::format("wideMatmulEpilogue<{}, {}>", problem_.columns, rowsPerThread),
                       "WideMatmulEpilogueArguments", threads);
    kernel.wideEpilogue = true;
    // The last threads may have fewer rows.
    const Extent blocks = {
        {{Symbol::Rows, runs, rowsPerThread * threads}, {Symbol::One, runs, threads}}};
    return sources_.add(kernel, {blocks}, {sums, Argument::size(Extent::of(Symbol::Rows))},
                        &epilogue_, kFirstEpilogueOperand);
  }

  Launch pairEpilogueLaunch(const Argument &sums) {
    const int64_t pairs = ceilDiv(problem_.columns, 2);
    const int64_t threads = std::min<int64_t>(256, roundUp(pairs, kWarpSize));
    const int64_t pairsPerThread = std::min<int64_t>(4, ceilDiv(pairs, threads));
    const CudaKernel kernel =
        epilogueKernel(fmt::format("matmulEpilogue<MatmulEpilogueShape{{.columns = {}, "
                                   ".threads = {}, .pairsPerThread = {}}}>",
                                   problem_.columns, threads, pairsPerThread),
                       "MatmulEpilogueArguments", threads);
    return sources_.add(
        kernel,
        {Extent::of(Symbol::Rows), Extent::constant(ceilDiv(pairs, threads * pairsPerThread))},
        {sums}, &epilogue_, kFirstEpilogueOperand);
  }

  const MatmulProblem &problem_;
  const Epilogue &epilogue_;
  const Argument &input_;
  bool transposed_;
  Routine &routine_;
  CudaSources &sources_;
};

} // namespace

void addWideVariants(const MatmulProblem &problem, const Argument &input, bool transposed,
                     const std::vector<Launch> &before, Routine &routine, CudaSources &sources) {
  WideMatmulPlanner(problem, input, transposed, routine, sources).addVariants(before);
  routine.variants.back().maxRows = kUnbounded;
}

} // namespace llmc
