#include "kernels/cuda/plan/CudaMatmulPlans.h"
#include "kernels/cuda/plan/CudaPlans.h"

#include <fmt/core.h>

namespace llmc {
namespace {

using enum GroupedMatmulProblem::Operand;

// As in BlockMatmul.cuh and GroupedMatmul.cuh.
constexpr int64_t kTile = 128, kAssignmentTileBytes = 12, kStageBytes = 2 * kTile * (128 + 16);

int64_t stagesFor(const CudaSources &sources) { return sources.hasLargeSharedMemory() ? 3 : 2; }

template <typename Problem>
int64_t assignmentsPerInput(const Problem &problem) {
  return problem.inputPerAssignment ? 1 : problem.chosen;
}

MatmulProblem oneExpertOf(const GroupedMatmulProblem &problem) {
  return {.columns = problem.columns,
          .sizeK = problem.sizeK,
          .inputType = problem.factorType(),
          .weightType = problem.weightType,
          .epilogue = problem.epilogue,
          .widenedType = problem.widenedType,
          .tuning = problem.tuning,
          .grouping = problem.grouping};
}

Launch directStripLaunch(const GroupedMatmulProblem &problem, CudaSources &sources) {
  TilePlan tile = planStrips(oneExpertOf(problem), {1, 1, 1, kUnbounded}, sources, problem.chosen);
  tile.kernel.name = "expert_strip_matmul";
  tile.kernel.function =
      fmt::format("expertStripMatmul<{}, {}>", tile.shape, assignmentsPerInput(problem));
  tile.kernel.parameterType =
      fmt::format("ExpertStripArguments<{}, FusedEpilogue>", cudaTypeName(problem.factorType()));
  return sources.add(
      tile.kernel, {Extent::of(Symbol::Rows, problem.chosen), Extent::constant(tile.columnBlocks)},
      {Argument::operand(kInput), Argument::operand(kWeight), Argument::operand(kExperts)},
      &problem.epilogue, kFirstEpilogueOperand);
}

/// Each assignment reads its expert's matrix by itself.
std::optional<Launch> directLaunch(const GroupedMatmulProblem &problem, CudaSources &sources) {
  if (problem.encoding().isGrouped())
    return directStripLaunch(problem, sources);
  const std::optional<RowMatmulPlan> row = planRowMatmul(
      oneExpertOf(problem), {assignmentsPerInput(problem), problem.chosen, problem.experts});
  if (!row)
    return std::nullopt;
  return sources.add(row->kernel,
                     {Extent::constant(row->blocks), Extent::of(Symbol::Rows, problem.chosen)},
                     {Argument::operand(kInput), Argument::operand(kWeight), Argument::bits(0),
                      Argument::bits(0), Argument::operand(kExperts)},
                     &problem.epilogue, kFirstEpilogueOperand);
}

/// Of the kernels that follow sortAssignments(). `weightType` is that of the weights as they read
/// them.
std::string groupedParameterType(const GroupedMatmulProblem &problem, std::string_view weightType) {
  return fmt::format("GroupedMatmulArguments<{}, {}, FusedEpilogue>",
                     cudaTypeName(problem.factorType()), weightType);
}

/// The assignments in order of their experts, cut into tiles.
struct SortedAssignments {
  Launch launch;
  Argument assignments, tiles;
  Extent tileCount;
};

SortedAssignments sortAssignments(const GroupedMatmulProblem &problem, int64_t tileRows,
                                  CudaSources &sources, Routine &routine) {
  // Each expert leaves at most one tile part-filled.
  const Extent assignments = Extent::of(Symbol::Rows, problem.chosen);
  const Extent tileCount = {
      {{Symbol::Rows, problem.chosen, tileRows}, {Symbol::One, problem.experts}}};
  const SymbolValues most = {.rows = problem.maxRows};
  const Argument sorted = reserveScratch(routine, assignments.evaluate(most) * 4);
  const Argument tiles = reserveScratch(routine, tileCount.evaluate(most) * kAssignmentTileBytes);

  const int64_t threads = 512;
  const CudaKernel kernel = {
      .name = "sort_assignments",
      .header = "GroupedMatmul.cuh",
      .function = fmt::format(
          "sortAssignments<SortAssignmentsShape{{.experts = {}, .threads = {}, .tileRows = {}}}>",
          problem.experts, threads, tileRows),
      .parameterType = "SortAssignmentsArguments",
      .threads = threads};
  return {sources.add(kernel, {},
                      {Argument::operand(kExperts), sorted, tiles, Argument::size(assignments),
                       Argument::size(tileCount)}),
          sorted, tiles, tileCount};
}

std::vector<Launch> tileLaunches(const GroupedMatmulProblem &problem, const TileRange &range,
                                 CudaSources &sources, Routine &routine) {
  const SortedAssignments sorted = sortAssignments(problem, range.tileRows, sources, routine);
  TilePlan tile;
  if (problem.encoding().isGrouped()) {
    tile = planStrips(oneExpertOf(problem), range, sources);
    tile.kernel.name = "grouped_strip_matmul";
    tile.kernel.function =
        fmt::format("groupedStripMatmul<{}, {}>", tile.shape, assignmentsPerInput(problem));
    tile.kernel.parameterType = groupedParameterType(problem, "char");
  } else {
    tile = planTiles(oneExpertOf(problem), range, sources);
    tile.kernel.name = "grouped_tile_matmul";
    tile.kernel.function = fmt::format("groupedTileMatmul<GroupedTileShape{{.tile = {}, .experts = "
                                       "{}, .assignmentsPerInput = {}}}>",
                                       tile.shape, problem.experts, assignmentsPerInput(problem));
    tile.kernel.parameterType = groupedParameterType(problem, cudaTypeName(problem.weightType));
  }
  return {sorted.launch,
          sources.add(tile.kernel, {sorted.tileCount, Extent::constant(tile.columnBlocks)},
                      {Argument::operand(kInput), Argument::operand(kWeight), sorted.assignments,
                       sorted.tiles},
                      &problem.epilogue, kFirstEpilogueOperand)};
}

/// For any float type. 8-bit weights are widened first, which only f32 has need of.
std::vector<Launch> blockLaunches(const GroupedMatmulProblem &problem, bool transposed,
                                  CudaSources &sources, Routine &routine) {
  const SortedAssignments sorted = sortAssignments(problem, kTile, sources, routine);
  std::vector launches{sorted.launch};
  Argument weight = Argument::operand(kWeight);
  if (isQuantized(problem.weightType)) {
    const int64_t rows = problem.experts * problem.columns;
    weight = reserveScratch(routine, rows * problem.sizeK * byteSize(DataType::F32));
    launches.push_back(widenLaunch(sources, Argument::operand(kWeight), problem.weightType, rows,
                                   problem.sizeK, weight, DataType::F32));
  }

  const int64_t stages = stagesFor(sources), columnBlocks = ceilDiv(problem.columns, kTile);
  // If a wave of blocks then still spans 8 tiles, both factors come from memory about once.
  const bool columnsFirst = 8 * columnBlocks <= 2 * kMultiprocessors &&
                            sorted.tileCount.evaluate({.rows = problem.maxRows}) <= kMostGridRows;
  const CudaKernel matmul = {
      .name = "grouped_matmul",
      .header = "GroupedMatmul.cuh",
      .function = fmt::format(
          "groupedMatmul<GroupedMatmulShape{{.columns = {}, .sizeK = {}, "
          ".assignmentsPerInput = {}, .stages = {}, .transposed = {}, .columnsFirst = {}}}>",
          problem.columns, problem.sizeK, assignmentsPerInput(problem), stages, transposed,
          columnsFirst),
      .parameterType = groupedParameterType(problem, cudaTypeName(problem.factorType())),
      .threads = 256,
      .residentBlocks = 2,
      .sharedBytes = stages * kStageBytes,
      .wideEpilogue = !problem.epilogue.wideCode.empty()};

  std::array<Extent, 3> grid = {sorted.tileCount, Extent::constant(columnBlocks)};
  if (columnsFirst)
    std::swap(grid[0], grid[1]);
  launches.push_back(sources.add(
      matmul, grid, {Argument::operand(kInput), weight, sorted.assignments, sorted.tiles},
      &problem.epilogue, kFirstEpilogueOperand));
  return launches;
}

} // namespace

RoutinePlan planCudaGroupedMatmul(const GroupedMatmulProblem &problem, CudaSources sources) {
  Routine routine = {.name = "grouped_matmul"};
  int64_t rowsServed = 0;
  const auto addVariant = [&](int64_t maxRows, std::vector<Launch> launches) {
    routine.variants.push_back({.maxRows = maxRows, .launches = std::move(launches)});
    rowsServed = maxRows;
  };
  const auto addTiles = [&](int64_t maxRows, int64_t tileRows) {
    if (rowsServed < std::min(maxRows, problem.maxRows))
      addVariant(maxRows, tileLaunches(problem, {rowsServed + 1, maxRows, tileRows, kUnbounded},
                                       sources, routine));
  };

  if (const std::optional<Launch> direct = directLaunch(problem, sources))
    addVariant(mostUnsortedRows(problem), {*direct});
  if (problem.factorType() != DataType::F32 || problem.encoding().isGrouped()) {
    // Up to 8 assignments for each expert on average, few have more than 16.
    addTiles(8 * problem.experts / problem.chosen, 16);
    if (isQuantized(problem.weightType))
      addTiles(kUnbounded, 64);
  }
  if (rowsServed < problem.maxRows)
    addVariant(kUnbounded, blockLaunches(problem, false, sources, routine));
  routine.variants.back().maxRows = kUnbounded;
  return sources.finish(std::move(routine));
}

RoutinePlan planCudaTransposedGroupedMatmul(const GroupedMatmulProblem &problem,
                                            CudaSources sources) {
  GroupedMatmulProblem perAssignment = problem;
  perAssignment.inputPerAssignment = true;
  Routine routine = {.name = "grouped_matmul"};
  routine.variants.push_back({.launches = blockLaunches(perAssignment, true, sources, routine)});
  return sources.finish(std::move(routine));
}

RoutinePlan planCudaGroupedOuterProduct(const GroupedOuterProductProblem &problem,
                                        CudaSources sources) {
  using Problem = GroupedOuterProductProblem;
  Routine routine = {.name = "grouped_outer_product"};
  const Argument assignments = reserveScratch(routine, problem.maxRows * problem.chosen * 4);
  const Argument ranges = reserveScratch(routine, problem.experts * 8);
  const Extent experts = Extent::constant(problem.experts);

  const int64_t listThreads = 512;
  const CudaKernel list = {.name = "list_assignments",
                           .header = "GroupedOuterProduct.cuh",
                           .function = fmt::format("listAssignments<{}>", listThreads),
                           .parameterType = "ListAssignmentsArguments",
                           .threads = listThreads};
  const int64_t stages = stagesFor(sources);
  const CudaKernel matmul = {
      .name = "grouped_outer_product",
      .header = "GroupedOuterProduct.cuh",
      .function = fmt::format(
          "groupedOuterProduct<GroupedOuterProductShape{{.columns = {}, .sizeK = {}, "
          ".assignmentsPerInput = {}, .stages = {}, .accumulate = {}}}>",
          problem.columns, problem.sizeK, assignmentsPerInput(problem), stages, problem.accumulate),
      .parameterType = fmt::format("GroupedOuterProductArguments<{}>", cudaTypeName(problem.type)),
      .threads = 256,
      .residentBlocks = 2,
      .sharedBytes = stages * kStageBytes};

  routine.variants.push_back(
      {.launches = {
           sources.add(list, {experts},
                       {Argument::operand(Problem::kExperts), assignments, ranges,
                        Argument::size(Extent::of(Symbol::Rows, problem.chosen))}),
           sources.add(matmul,
                       {Extent::constant(ceilDiv(problem.sizeK, kTile)),
                        Extent::constant(ceilDiv(problem.columns, kTile)), experts},
                       {Argument::operand(Problem::kGradient), Argument::operand(Problem::kInput),
                        assignments, ranges, Argument::operand(Problem::kOutput)})}});
  return sources.finish(std::move(routine));
}

} // namespace llmc
