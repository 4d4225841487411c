#include "kernels/cuda/plan/CudaMatmulPlans.h"

#include <fmt/core.h>

#include <bit>

namespace llmc {
namespace {

constexpr int64_t kRegisters = 65536, kMostThreads = 512;
/// For each thread, which leaves an epilogue enough.
constexpr int64_t kLeastRegisters = 64;

class RowMatmulPlanner {
public:
  RowMatmulPlanner(const MatmulProblem &problem, const RowGrouping &grouping)
      : problem_(problem), grouping_(grouping), width_(vectorWidth(problem.weightType)),
        vectors_(problem.sizeK / width_) {}

  std::optional<RowMatmulPlan> plan() {
    if (!fits(ceilDiv(vectors_, kMostThreads), 1))
      return std::nullopt;
    choosePieces();
    chooseColumns();

    const std::string shape = fmt::format(
        "RowMatmulShape{{.columns = {}, .sizeK = {}, .threads = {}, .columnsPerRound = {}, "
        ".rounds = {}, .norm = {}, .assignmentsPerInput = {}, .matrices = {}, .addsResidual = {}}}",
        problem_.columns, problem_.sizeK, threadsFor(pieces_), columnsPerRound_, rounds_,
        cudaNormText(problem_), grouping_.assignmentsPerInput, grouping_.matrices, addsResidual());
    return RowMatmulPlan{
        .kernel = {.name = "row_matmul",
                   .header = "RowMatmul.cuh",
                   .function = fmt::format("rowMatmul<{}>", shape),
                   .parameterType = fmt::format("RowMatmulArguments<{}, {}, FusedEpilogue>",
                                                cudaTypeName(problem_.inputType),
                                                cudaTypeName(problem_.weightType)),
                   .threads = threadsFor(pieces_),
                   .residentBlocks =
                       std::min<int64_t>(residentBlocks(pieces_, columnsPerRound_), 8)},
        .blocks = ceilDiv(problem_.columns, columnsPerRound_ * rounds_),
        .shape = shape};
  }

private:
  bool normed() const { return problem_.norm != NormKind::None; }
  bool addsResidual() const {
    return problem_.epilogue.form == Epilogue::Form::AddResidual &&
           problem_.epilogue.outputType == DataType::F32 && problem_.columns % 2 == 0 &&
           grouping_.assignmentsPerInput == 0;
  }
  int64_t threadsFor(int64_t pieces) const { return roundUp(ceilDiv(vectors_, pieces), kWarpSize); }
  /// Of the input and the gain, that a thread holds.
  int64_t floatsFor(int64_t pieces) const { return pieces * width_ * (normed() ? 2 : 1); }
  int64_t residentBlocks(int64_t pieces, int64_t columns) const {
    const int64_t others = isQuantized(problem_.weightType) ? 32 : 16;
    const int64_t registers =
        std::max(roundUp(4 * pieces * columns + floatsFor(pieces) + others, 8), kLeastRegisters);
    // Each quarter of a multiprocessor has its own registers.
    const int64_t warps = kRegisters / 4 / kWarpSize / registers * 4;
    return warps * kWarpSize / threadsFor(pieces);
  }
  bool fits(int64_t pieces, int64_t columns) const {
    return threadsFor(pieces) <= kMostThreads && pieces * columns <= 16 &&
           floatsFor(pieces) <= 64 && residentBlocks(pieces, columns) > 0;
  }
  bool fillsGpu(int64_t blockColumns) const {
    return ceilDiv(problem_.columns, blockColumns) * grouping_.assignments >=
           kMultiprocessors * 19 / 10;
  }

  template <typename Allowed>
  int64_t pick(std::string name, int64_t usual, std::vector<int64_t> values,
               Allowed allowed) const {
    std::erase_if(values, [&](int64_t value) { return value < 1 || !allowed(value); });
    return problem_.tuning.pick({std::move(name), 1, 1, usual, std::move(values)});
  }

  /// The Vectors of a column that each thread takes.
  void choosePieces() {
    const auto allowed = [&](int64_t pieces) { return pieces <= vectors_ && fits(pieces, 2); };
    int64_t usual = ceilDiv(vectors_, 256);
    // Beside 8-bit weights the input takes four times their registers, and would crowd them out.
    if (!allowed(usual) || isQuantized(problem_.weightType))
      usual = ceilDiv(vectors_, kMostThreads);
    pieces_ = pick("pieces", usual, {ceilDiv(usual, 2), 2 * usual}, allowed);
  }

  void chooseColumns() {
    // A norm keeps the input and the gain in registers as f32, which leaves fewer for weights.
    int64_t usual = 8;
    while (usual > 2 &&
           (!fits(pieces_, usual) || usual * pieces_ > (normed() ? 8 : 16) || !fillsGpu(usual)))
      usual /= 2;
    if (!fits(pieces_, usual))
      usual = 1;
    columnsPerRound_ = pick("columns_per_round", usual, {usual / 2, 2 * usual},
                            [&](int64_t columns) { return columns > 1 && fits(pieces_, columns); });

    // The input and the gain weigh as much as four 16-bit columns. Spread that over up to 32.
    usual = columnsPerRound_ == 1 ? 2 : 1;
    while (normed() && columnsPerRound_ * usual < 32 && fillsGpu(2 * columnsPerRound_ * usual))
      usual *= 2;
    // A block that is alone on its multiprocessor leaves memory idle as it starts and ends.
    while (residentBlocks(pieces_, columnsPerRound_) == 1 && columnsPerRound_ * usual < 32 &&
           problem_.columns >= 2 * columnsPerRound_ * usual * kMultiprocessors * 9 / 10)
      usual *= 2;
    rounds_ = pick("rounds", usual, {usual / 2, 2 * usual, 4 * usual}, [&](int64_t rounds) {
      const int64_t columns = columnsPerRound_ * rounds;
      return columns % 2 == 0 && columns <= 2 * threadsFor(pieces_);
    });
  }

  const MatmulProblem &problem_;
  RowGrouping grouping_;
  int64_t width_, vectors_; ///< Weights in a Vector, and Vectors in a column.
  int64_t pieces_ = 0, columnsPerRound_ = 0, rounds_ = 0;
};

} // namespace

std::optional<RowMatmulPlan> planRowMatmul(const MatmulProblem &problem,
                                           const RowGrouping &grouping) {
  return RowMatmulPlanner(problem, grouping).plan();
}

} // namespace llmc
