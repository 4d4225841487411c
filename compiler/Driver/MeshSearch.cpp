#include "compiler/Driver/MeshSearch.h"

#include "compiler/Cost/Exchanges.h"
#include "models/Layout.h"

namespace llmc {
namespace {

struct FreeAxis {
  std::string_view name;
  int64_t most;
};

/// Adds to `texts` each way to share `ranks` among `axes`.
void factorize(int64_t ranks, llvm::ArrayRef<FreeAxis> axes, const std::string &text,
               std::vector<std::string> &texts) {
  if (axes.empty()) {
    if (ranks == 1)
      texts.push_back(text);
    return;
  }
  const auto [name, most] = axes.front();
  const bool isAlwaysNamed = name == kBatchAxis || name == kModelAxis;
  for (int64_t size = std::min(ranks, most); size > 0; --size)
    if (ranks % size == 0)
      factorize(ranks / size, axes.drop_front(),
                size > 1 || isAlwaysNamed ? fmt::format("{},{}={}", text, name, size) : text,
                texts);
}

/// First by how far the weights and what goes with them overfill a device, and then by time.
std::pair<double, double> roughStanding(const ModelOutline &model, const MeshChoice &choice) {
  const cost::Report &one = model.onOneDevice;
  const cost::Scenario &scenario = one.scenario;
  const cost::Interconnect &links = scenario.device.interconnect;
  const Mesh &mesh = choice.mesh;
  const AxisSet batchAxes = mesh.axesNamed(kBatchAxis);
  const AxisSet tensorAxes = mesh.allAxes() & ~(batchAxes | mesh.axesNamed(kStageAxis));
  const auto stages = static_cast<double>(mesh.stages()),
             replicas = static_cast<double>(mesh.replicas());
  const auto tensorRanks = static_cast<double>(mesh.ranksPerStage());
  const bool trains = scenario.phase == cost::Phase::Train, isFsdp = choice.layout == kFsdpLayout;
  const double share = 1 / (stages * tensorRanks);

  const cost::Memory &memory = one.memory;
  const double held = static_cast<double>(memory.weights + memory.gradients + memory.optimizer) *
                      share / (isFsdp ? replicas : 1);
  const auto capacity = static_cast<double>(scenario.device.memoryBytes);
  // Activations need the rest.
  constexpr double kShareForModel = 0.85;
  const double excess = capacity > 0 ? std::max(held - kShareForModel * capacity, 0.0) : 0;

  const double rows = std::ceil(static_cast<double>(scenario.batch) / replicas);
  const double secondsPerRow = one.ceiling().kernels / static_cast<double>(scenario.batch);
  const bool decodes = scenario.phase == cost::Phase::Decode;
  // Decoding reads each stage's weights once for each stage's share of the sequences.
  const double kernels = secondsPerRow * (decodes ? stages : rows) * share;
  const double streamBytes = 2.0 * static_cast<double>(model.hiddenSize) * rows *
                             static_cast<double>(decodes ? 1 : scenario.length);
  const double sums = static_cast<double>(model.layers) / stages * (trains ? 4 : 2);
  const double inLayers = tensorAxes == 0 ? 0
                                          : sums * (links.latency * (decodes ? stages : 1) +
                                                    2 * streamBytes * (1 - 1 / tensorRanks) /
                                                        cost::rateAmong(tensorAxes, mesh, links));
  const double passes = (kernels + inLayers) * (decodes ? 1 : 1 + (stages - 1) / rows);

  const double moved =
      static_cast<double>(isFsdp ? memory.gradients + 2 * memory.weights : 2 * memory.gradients);
  const double once = moved * share * (1 - 1 / replicas) / cost::rateAmong(batchAxes, mesh, links);
  constexpr double kUsualRowsInPass = 2;
  return {excess,
          stages > 1 && !isFsdp
              ? passes + once
              : std::max(passes, once * (decodes ? 1 : std::ceil(rows / kUsualRowsInPass)))};
}

} // namespace

Result<std::vector<MeshChoice>> listMeshes(const ModelOutline &model, int64_t devices,
                                           const Mesh &given, const std::string &layout,
                                           bool mayHaveStages) {
  if (devices % given.ranks() != 0)
    return fail("--mesh {} has {} ranks, which do not divide --devices {}", given.text(),
                given.ranks(), devices);
  const bool hasExperts = model.onOneDevice.parts().contains(cost::Part::Experts);
  std::vector<FreeAxis> axes = {{kBatchAxis, devices},
                                {kStageAxis, mayHaveStages ? model.layers : 1},
                                {kExpertAxis, hasExperts ? devices : 1},
                                {kModelAxis, devices}};
  std::erase_if(axes, [&](const FreeAxis &axis) {
    return std::ranges::count(given.axes(), axis.name, &MeshAxis::name) > 0;
  });
  std::vector<std::string> texts;
  factorize(devices / given.ranks(), axes, given.axes().empty() ? "" : "," + given.text(), texts);
  if (texts.empty())
    return fail("--mesh {} leaves no axis for the rest of --devices {}", given.text(), devices);

  std::multimap<std::pair<double, double>, MeshChoice> ordered;
  for (const std::string &text : texts) {
    LLMC_ASSIGN(const Mesh mesh, Mesh::parse(text.substr(1)));
    const auto add = [&](std::string_view name) {
      const MeshChoice choice{mesh, std::string(name)};
      ordered.emplace(roughStanding(model, choice), choice);
    };
    add(layout.empty() ? kTensorLayout : std::string_view(layout));
    if (layout.empty() && mesh.replicas() > 1)
      add(kFsdpLayout);
  }
  const auto choices = llvm::make_second_range(ordered);
  return std::vector(choices.begin(), choices.end());
}

} // namespace llmc
