// The report that `llmc inspect` prints for people.
#include "kernels/abi/Step.h"
#include "runtime/artifact/MemoryPlan.h"
#include "runtime/base/Printable.h"
#include "runtime/base/Quantities.h"
#include "runtime/report/Scope.h"
#include "runtime/report/Sparkline.h"
#include "tools/report/CollectiveReport.h"
#include "tools/report/Inspect.h"
#include "tools/report/StepMemory.h"
#include "tools/report/StepOutline.h"

#include <fmt/format.h>

namespace llmc {
namespace {

using Row = std::vector<std::string>;

/// A title over rows whose columns line up. A row's last cell may run past its column.
std::string section(std::string_view title, const std::vector<Row> &rows) {
  if (rows.empty())
    return {};
  std::vector<size_t> widths;
  for (const Row &row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column + 1 < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text = printable(title) + "\n";
  for (const Row &row : rows) {
    for (size_t column = 0; column < row.size(); ++column)
      text += fmt::format("  {:{}}", printable(row[column]), widths[column]);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text + '\n';
}

std::string joined(const std::vector<std::string> &words) {
  std::string text;
  for (const std::string &word : words)
    text += (text.empty() ? "" : ", ") + word;
  return text;
}

/// Shortens each long run of even steps: "1, 2, 4, 8, 16, ..., 64".
std::string listNumbers(const std::vector<int64_t> &numbers) {
  constexpr size_t kShortestRun = 5;
  std::vector<std::string> words;
  for (size_t index = 0; index < numbers.size(); ++index) {
    words.push_back(std::to_string(numbers[index]));
    size_t last = index + 1;
    while (last + 1 < numbers.size() &&
           numbers[last + 1] - numbers[last] == numbers[index + 1] - numbers[index])
      ++last;
    if (last - index + 1 >= kShortestRun) {
      words.push_back(fmt::format("{}, ..., {}", numbers[index + 1], numbers[last]));
      index = last;
    }
  }
  return joined(words);
}

std::string weightsOrigin(const Artifact &artifact) {
  if (artifact.randomWeights)
    return "random";
  if (artifact.checkpoint.absolutePath.empty())
    return "none yet: run with --weights DIR or --random-weights";
  return artifact.checkpoint.absolutePath;
}

std::string storageOf(const Artifact &artifact) {
  const std::optional<DataType> quantized = quantizedTypeOf(artifact);
  return quantized ? fmt::format("{}, beside {}", nameOf(*quantized), nameOf(artifact.dataType))
                   : std::string(nameOf(artifact.dataType));
}

std::string modelSection(const Artifact &artifact) {
  int64_t codeBytes = 0;
  for (const CodeModule &module : artifact.modules)
    codeBytes += std::ssize(module.binary) + std::ssize(module.ptx);
  std::vector<Row> rows = {
      {"parameters", withCommas(artifact.parameters) + " in " + storageOf(artifact)},
      {"vocabulary", withCommas(artifact.vocabulary)},
      {"weights", weightsOrigin(artifact)},
      {"target",
       fmt::format("{} ({}), {} of code", artifact.target == Target::Cuda ? "cuda" : "cpu",
                   artifact.architecture, describeBytes(codeBytes))},
      {"limits", fmt::format("batch {}, length {}", artifact.maxBatch * artifact.mesh.replicas(),
                             artifact.maxSequenceLength)}};
  if (!artifact.triple.empty())
    rows.push_back({"triple", artifact.triple});
  if (!artifact.flags.empty())
    rows.push_back({"flags", fmt::to_string(fmt::join(artifact.flags, " "))});
  return section(artifact.modelName.empty() ? "Model" : artifact.modelName, rows);
}

std::string meshSection(const Artifact &artifact) {
  const Mesh &mesh = artifact.mesh;
  if (mesh.ranks() == 1)
    return {};
  std::vector<Row> rows = {
      {"mesh", fmt::format("{}: {} ranks", mesh.text(), mesh.ranks())},
      {"layout", artifact.layout},
      {"replicas", fmt::format("{}; every size below is one rank's", mesh.replicas())}};
  if (mesh.stages() > 1)
    rows.push_back({"stages", fmt::format("from layers {}; memory is that of the fullest",
                                          listNumbers(firstLayersOf(artifact)))});
  return section("Sharding", rows);
}

/// Those that differ only in their layer share a row.
std::string collectiveSection(const Artifact &artifact) {
  std::vector<Row> rows;
  std::map<Row, int64_t> counts;
  int64_t calls = 0, total = 0;
  for (const auto &[note, program, scope, stream, bytes] : predictCollectives(artifact)) {
    const Row row = {std::string(nameOf(note.kind)), artifact.mesh.describe(note.axes),
                     describeBytes(bytes), scopeInAnyLayer(scope), note.cause};
    if (counts[row]++ == 0)
      rows.push_back(row);
    ++calls;
    total += bytes;
  }
  for (Row &row : rows)
    row.insert(row.begin(), fmt::format("{} x", counts[row]));
  return section(fmt::format("Collectives in that step: {}, of {}", calls, describeBytes(total)),
                 rows);
}

std::string bucketSection(const Artifact &artifact) {
  std::vector<Row> rows;
  for (const Program &program : artifact.programs) {
    if (takesNoTokens(program.phase) || program.stage > 0 || program.phase == Phase::Backward)
      continue;
    rows.push_back(
        {std::string(nameOf(program.phase)), "sequences", listNumbers(program.sequenceBuckets)});
    if (program.phase != Phase::Decode)
      rows.push_back({"", "tokens", listNumbers(program.tokenBuckets)});
    rows.push_back({"", "context", listNumbers(program.contextBuckets)});
  }
  return section("Buckets", rows);
}

/// It goes before the last row, which is the total.
void addPoolRow(const MemoryPlan &plan, std::vector<Row> &rows) {
  if (plan.poolBytes > 0)
    rows.insert(rows.end() - 1,
                {"pool", describeBytes(plan.poolBytes),
                 fmt::format("for {} that is offloaded", describeBytes(plan.storeBytes))});
}

std::string memorySection(const Artifact &artifact) {
  const MemoryPlan plan(artifact);
  const auto sizes = [&](int64_t fixedBytes) {
    return fmt::format("{} to {}",
                       describeBytes(fixedBytes + plan.cacheBytes(plan.leastCachePages)),
                       describeBytes(fixedBytes + plan.cacheBytes(plan.mostCachePages)));
  };
  std::vector<std::string> arenas;
  arenas.reserve(artifact.programs.size());
  for (const Program &program : artifact.programs)
    if (useOf(program.phase) == Use::Serving)
      arenas.push_back(
          fmt::format("{} {}", nameOf(program.phase), describeBytes(program.arenaBytes)));

  const DataType cacheType = cacheTypeOf(artifact);
  std::vector<Row> rows = {
      {"weights", describeBytes(plan.weights.bytes),
       fmt::format("decoding a token reads {}", describeBytes(artifact.streamedWeightBytes))},
      {"arena", describeBytes(plan.arenaBytes), joined(arenas)},
      {"step arrays", describeBytes(plan.stepArrays.bytes + plan.counters.bytes)},
      {"KV cache", sizes(0),
       fmt::format("one sequence to a full batch, at {} a position{}",
                   describeBytes(plan.cachePageBytes / kPageSize),
                   isQuantized(cacheType) ? fmt::format(" in {}", nameOf(cacheType)) : "")},
      {"total", sizes(plan.deviceBytes(0))}};
  for (const MemoryPlan::StatePool &pool : plan.statePools)
    if (pool.group.kind == StateKind::Windowed)
      rows.insert(rows.end() - 1,
                  {"", "",
                   fmt::format("{} of those only for a window of {}",
                               describeBytes(pool.pageBytes / kPageSize), pool.group.window)});
    else if (pool.group.kind == StateKind::PerSequence)
      rows.insert(rows.end() - 1,
                  {"", "",
                   fmt::format("and {} for each copy of a sequence's recurrent state",
                               describeBytes(pool.pageBytes))});
  addPoolRow(plan, rows);
  if (plan.hostArenaBytes > 0)
    rows.push_back({"pinned on the host", describeBytes(plan.hostArenaBytes)});
  return section(artifact.mesh.ranks() > 1 ? "Memory of each rank" : "Memory", rows);
}

std::string trainingSection(const Artifact &artifact) {
  const Training &training = artifact.training;
  if (training.kind == TrainingKind::None)
    return {};
  const MemoryPlan plan(artifact, Use::Training);
  const std::string what =
      training.kind == TrainingKind::Full
          ? "all weights"
          : fmt::format("LoRA of rank {} on {}", training.loraRank, joined(training.loraTargets));
  std::vector<Row> rows = {
      {"trained", withCommas(artifact.trainedParameters()), what},
      {"weights", describeBytes(plan.weights.bytes)},
      {"state", describeBytes(plan.stateBytes()), "gradients, moments and master weights"},
      {"arena", describeBytes(plan.arenaBytes), training.recompute ? "layers are recomputed" : ""},
      {"total", describeBytes(plan.deviceBytes(0))}};
  addPoolRow(plan, rows);
  return section("Training", rows);
}

std::string placementSection(const Artifact &artifact) {
  const StepMemory memory(artifact);
  const Placement &placement = artifact.placement;
  std::string policy(kPlacementNames[static_cast<int>(placement.policy)]);
  if (placement.budgetBytes > 0)
    policy += fmt::format(", within {}", describeBytes(placement.budgetBytes));
  std::vector<Row> rows = {
      {"policy", policy},
      {"model data", fmt::format("{} on the device", describeBytes(memory.modelBytes))}};
  if (const Offload *offload = memory.offload) {
    rows.back().back() +=
        fmt::format(", {} in {}", describeBytes(offload->storeBytes),
                    artifact.target == Target::Cuda ? "pinned host memory" : "a file");
    rows.push_back(
        {"moved in a step",
         fmt::format("{} in, {} out, in chunks of {}", describeBytes(memory.bytesToDevice),
                     describeBytes(memory.bytesFromDevice), describeBytes(offload->chunkBytes))});
    if (artifact.program(Phase::Settle))
      rows.push_back(
          {"offloaded update",
           fmt::format("{:.0f}% on the host, {:.0f}% streamed through the device",
                       100 * memory.hostShareOfUpdate, 100 * (1 - memory.hostShareOfUpdate))});
    rows.push_back({"predicted step", fmt::format("{:.3g} s", offload->predictedSeconds)});
  }
  if (!memory.profile.empty())
    rows.push_back(
        {"in use over a step", fmt::format("{} up to {}", sparkline(memory.profile),
                                           describeBytes(std::ranges::max(memory.profile)))});
  return section("Placement", rows);
}

std::string stepSection(const Artifact &artifact) {
  const StepOutline outline = outlineLargestStep(artifact);
  std::vector<Row> rows;
  for (const StepOutline::Group &group : outline.groups) {
    const bool inLayer = !group.layers.empty();
    if (inLayer)
      rows.push_back({fmt::format("{} {}", group.stem, listNumbers(group.layers))});
    for (const StepOutline::Entry &entry : group.entries)
      rows.push_back({(inLayer ? "  " : "") + entry.scope, entry.name, joined(entry.kernels)});
  }
  return section(fmt::format("{} step at batch {}: {} launches",
                             artifact.training.kind == TrainingKind::None ? "Decode" : "Train",
                             artifact.maxBatch * artifact.mesh.replicas(), outline.launches),
                 rows);
}

std::string conditionOf(const Variant &variant, bool last) {
  if (last)
    return "otherwise";
  if (variant.maxRows == kUnbounded)
    return variant.decodeOnly ? "decoding" : "always";
  return fmt::format("{}rows <= {}", variant.decodeOnly ? "decoding, " : "", variant.maxRows);
}

std::string variantSection(const Artifact &artifact) {
  std::vector<Row> rows;
  for (const Routine &routine : artifact.routines) {
    if (routine.variants.size() == 1)
      continue;
    for (const Variant &variant : routine.variants)
      rows.push_back({&variant == &routine.variants.front() ? routine.name : "",
                      conditionOf(variant, &variant == &routine.variants.back()),
                      joined(kernelsOf(variant))});
  }
  return section("Kernels by size", rows);
}

std::string tuningSection(const Artifact &artifact) {
  std::vector<Row> rows;
  rows.reserve(artifact.tunableProblems.size());
  for (const TunableProblem &problem : artifact.tunableProblems)
    rows.push_back({problem.tuned ? "measured" : "usual", problem.text});
  return section("Kernel choices", rows);
}

std::string fusionSection(const Artifact &artifact, bool fused) {
  std::vector<Row> rows;
  for (const FusionNote &note : artifact.fusions)
    if (note.fused == fused)
      rows.push_back({note.kind, note.scope, note.detail});
  return section(fused ? "Fused" : "Not fused", rows);
}

} // namespace

std::string describeAsText(const Artifact &artifact) {
  std::string text =
      modelSection(artifact) + meshSection(artifact) + bucketSection(artifact) +
      memorySection(fullestStage(artifact, Use::Serving)) +
      trainingSection(fullestStage(artifact, Use::Training)) + placementSection(artifact) +
      stepSection(artifact) + collectiveSection(artifact) + variantSection(artifact) +
      tuningSection(artifact) + fusionSection(artifact, true) + fusionSection(artifact, false);
  text.pop_back(); // The blank line after the last section.
  return text;
}

} // namespace llmc
