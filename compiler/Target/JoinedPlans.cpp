#include "compiler/Target/JoinedPlans.h"

#include "compiler/Codegen/SideBySide.h"
#include "kernels/cuda/plan/CudaExpertJoins.h"
#include "kernels/cuda/plan/CudaOptimizer.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// Moves the sources of `part` to `whole`, whose numbers its launches get. No two launches of a
/// routine overlap, so all parts share its scratch and counters.
std::vector<Variant> absorb(RoutinePlan part, RoutinePlan &whole) {
  for (Variant &variant : part.routine.variants)
    for (Launch &launch : variant.launches)
      launch.module += launch.module >= 0 ? static_cast<int32_t>(whole.sources.size()) : 0;
  llvm::append_range(whole.sources, part.sources);
  whole.routine.scratchBytes = std::max(whole.routine.scratchBytes, part.routine.scratchBytes);
  whole.routine.counterBytes = std::max(whole.routine.counterBytes, part.routine.counterBytes);
  return std::move(part.routine.variants);
}

class JoinPlanner {
public:
  JoinPlanner(ArrayRef<RoutineView> parts, ModuleOp code, const Architecture &target)
      : parts_(parts), code_(code), target_(target) {
    for (const RoutineView &part : parts) {
      func::FuncOp routine = part.function;
      firsts_.push_back(firsts_.back() + routine.getNumArguments() + routine.getNumResults());
    }
  }

  template <typename Problem>
  RoutinePlan planTable() const {
    std::vector<Problem> problems;
    SmallVector<int64_t> buffers;
    for (size_t part = 0; part < parts_.size(); ++part) {
      const StatedProblem stated = problemOf(part);
      problems.push_back(std::get<Problem>(stated.problem));
      llvm::append_range(buffers, stated.buffers);
    }
    RoutinePlan plan = planCudaOptimizer(std::span<const Problem>(problems), noSources());
    renumberOperands(plan.routine, buffers);
    return plan;
  }

  std::optional<RoutinePlan> planSideBySide(StringRef name) const {
    const auto kernels =
        llvm::map_to_vector(llvm::seq(parts_.size()), [&](size_t part) { return codeOf(part); });
    if (const func::FuncOp kernel = buildSideBySide(code_, name, kernels))
      return planGenerated(kernel, firsts_.back(), target_);
    return std::nullopt;
  }

  std::optional<RoutinePlan> planRouter() const {
    auto norm = cast<RmsNormOp>(firstOpOf(0));
    const RoutineView &norming = parts_[0];
    auto [problem, buffers] = problemOf(1);
    const StatedProblem routing = problemOf(2);
    auto *matmul = std::get_if<MatmulProblem>(&problem);
    if (!matmul || matmul->norm != NormKind::None ||
        norming.storageOf(norm.getInput()) != DataType::F32 ||
        norming.storageOf(norm.getGain()) != DataType::F32)
      return std::nullopt;
    matmul->inputType = DataType::F32;
    matmul->norm = NormKind::Rms;
    matmul->epsilon = norm.getEps().convertToFloat();
    matmul->gainOffset = norm.getUnitOffset() ? 1 : 0;
    buffers[MatmulProblem::kInput] = norming.bufferOf(norm.getInput());
    buffers[MatmulProblem::kGain] = norming.bufferOf(norm.getGain());
    buffers.push_back(norming.bufferOf(norm.getResult()));
    llvm::append_range(buffers, routing.buffers);

    std::optional<RoutinePlan> plan =
        planCudaRouter(*matmul, std::get<RoutingProblem>(routing.problem), noSources());
    if (!plan)
      return std::nullopt;
    renumberOperands(plan->routine, buffers);
    return withPartsForMoreRows(*std::move(plan), 1);
  }

  std::optional<RoutinePlan> planMix() const {
    const RoutineView &mixing = parts_[1];
    func::FuncOp routine = mixing.function;
    auto [problem, buffers] = problemOf(0);
    const auto *matmul = std::get_if<GroupedMatmulProblem>(&problem);
    if (!matmul ||
        !llvm::all_of(llvm::seq<unsigned>(firsts_[2] - firsts_[1]),
                      [&](unsigned buffer) { return exec::storageOf(routine, buffer).isF32(); }))
      return std::nullopt;

    auto mix = cast<MixExpertsOp>(firstOpOf(1));
    const Value result = routine.front().getTerminator()->getOperand(0);
    SmallVector<Value> operands = {mix.getInput(), mix.getWeights(), result};
    const bool addsResidual = result != mix.getResult();
    if (addsResidual)
      operands.push_back(*llvm::find_if(result.getDefiningOp()->getOperands(),
                                        [](Value each) { return isa<BlockArgument>(each); }));
    buffers.resize(GroupedMatmulProblem::kFirstEpilogueOperand);
    for (const Value operand : operands)
      buffers.push_back(firsts_[1] + mixing.bufferOf(operand));
    buffers.push_back(0); // The counters take its place.

    std::optional<RoutinePlan> plan =
        planCudaMixedExperts(*matmul, addsResidual, [&](const GroupedMatmulProblem &mixed) {
          return mixing.planner->plan(mixed, buffers, target_);
        });
    if (!plan)
      return std::nullopt;
    return withPartsForMoreRows(*std::move(plan), 0);
  }

private:
  CudaSources noSources() const { return CudaSources(target_.computeCapability); }
  Operation *firstOpOf(size_t part) const {
    return &func::FuncOp(parts_[part].function).front().front();
  }
  func::FuncOp codeOf(size_t part) const {
    return ModuleOp(code_).lookupSymbol<func::FuncOp>(
        func::FuncOp(parts_[part].function).getName());
  }

  StatedProblem problemOf(size_t part) const {
    StatedProblem stated = stateProblem(parts_[part], codeOf(part), target_);
    for (int64_t &buffer : stated.buffers)
      buffer += firsts_[part];
    return stated;
  }

  /// Past the rows of the joined kernel, the parts run in turn. Only the `matmul` has variants.
  RoutinePlan withPartsForMoreRows(RoutinePlan plan, size_t matmul) const {
    std::vector<Variant> &variants = plan.routine.variants;
    const int64_t joinedRows = variants.back().maxRows;
    if (joinedRows >= parts_[matmul].limits.rows) {
      variants.back().maxRows = kUnbounded;
      return plan;
    }
    std::vector<std::vector<Variant>> byPart;
    for (size_t part = 0; part < parts_.size(); ++part) {
      RoutinePlan own = planRoutine(parts_[part], codeOf(part), target_);
      renumberOperands(own.routine, llvm::to_vector(llvm::seq(firsts_[part], firsts_[part + 1])));
      byPart.push_back(absorb(std::move(own), plan));
    }
    for (const Variant &own : byPart[matmul]) {
      if (own.maxRows <= joinedRows)
        continue;
      variants.push_back({.maxRows = own.maxRows});
      for (size_t part = 0; part < parts_.size(); ++part)
        llvm::append_range(variants.back().launches,
                           (part == matmul ? own : byPart[part].back()).launches);
    }
    return plan;
  }

  ArrayRef<RoutineView> parts_;
  ModuleOp code_;
  const Architecture &target_;
  SmallVector<int64_t> firsts_ = {0}; ///< Where each part's buffers start, and then their end.
};

bool sumsSquares(func::FuncOp routine) { return isa<SquareSumOp>(routine.front().front()); }

} // namespace

std::optional<RoutinePlan> planJoined(Join::Kind kind, ArrayRef<RoutineView> parts, StringRef name,
                                      ModuleOp code, const Architecture &target) {
  const JoinPlanner planner(parts, code, target);
  switch (kind) {
  case Join::Kind::Table:
    return sumsSquares(parts.front().function) ? planner.planTable<SquareSumProblem>()
                                               : planner.planTable<AdamWProblem>();
  case Join::Kind::Router:
    return planner.planRouter();
  case Join::Kind::Mix:
    return planner.planMix();
  case Join::Kind::SideBySide:
    break;
  }
  return planner.planSideBySide(name);
}

size_t mostJoinedParts(func::FuncOp first) {
  return sumsSquares(first) ? kMostSquareSums : kMostAdamWs;
}

} // namespace llmc
