// The figures of a cost report. Nothing in this folder knows MLIR.
#pragma once

#include "compiler/Cost/Report/Scenario.h"
#include "runtime/artifact/Mesh.h"

#include <map>
#include <vector>

namespace llmc::cost {

enum class Part : uint8_t { Embedding, Projections, Attention, Mlp, Router, Experts, Head, Other };
inline constexpr std::array<std::string_view, 8> kPartNames = {
    "embedding", "projections", "attention", "mlp", "router", "experts", "head", "other"};
constexpr std::string_view nameOf(Part part) { return kPartNames[static_cast<int>(part)]; }

struct Cost {
  // From the step before fusion, so no compile option but training changes these.
  Count parameters = 0; ///< Without adapters. A tied weight counts where it is first used.
  Count trainedParameters = 0;
  Count forward = 0, backward = 0;

  // From the scheduled step. Counts are over all ranks; bytes and times are one rank's.
  Count executed = 0; ///< The model's FLOPs, the next two, and replicated().
  Count recomputed = 0, padding = 0;
  Count elementwise = 0;
  double bytes = 0;
  double timedFlops = 0;    ///< `executed`, with the pairs that kernels visit under any convention.
  double seconds = 0;       ///< The sum of each dispatch's roofline time.
  double memorySeconds = 0; ///< The same over those that memory traffic bounds.

  Count model() const { return forward + backward; }
  /// What more than one rank computes, or one computes for a padded vocabulary.
  Count replicated() const { return executed - std::min(executed, model() + recomputed + padding); }
  double intensity() const { return bytes > 0 ? timedFlops / bytes : 0; }
  Cost &operator+=(const Cost &other);
  bool operator==(const Cost &) const = default;
};

using Parts = std::map<Part, Cost>;
Cost sum(const Parts &parts);

struct Layer {
  std::string name; ///< "embedding", "layers.3", "head", or the scope of ops outside any layer.
  std::optional<int64_t> number;
  Parts parts;
};

/// In bytes, on one device.
struct Memory {
  Count weights = 0, cache = 0, activations = 0, gradients = 0;
  Count optimizer = 0; ///< AdamW's two moments, and f32 master copies of narrower weights.

  Count total() const { return weights + cache + activations + gradients + optimizer; }
};

/// What placement adds to a step. Sizes are in bytes.
struct Offloading {
  int64_t modelBytes = 0; ///< Weights, gradients and optimizer state on the device.
  int64_t storeBytes = 0, chunkBytes = 0;
  Count loadedBytes = 0, writtenBytes = 0;    ///< To the device and from it, over the batch.
  Count hostUpdated = 0, streamedUpdated = 0; ///< Parameters.
  double linkSeconds = 0, hostSeconds = 0;    ///< That those take at the least.
  double predictedSeconds = 0; ///< Of one step with the update, as placement has simulated it.
};

/// One rank of a pipeline stage. A mesh without stages is one stage.
struct StageCost {
  Memory memory;
  Count stepActivations = 0; ///< Of the scenario's own step, where the room is for others too.
  double kernelSeconds = 0, optimizerSeconds = 0; ///< Roofline times over the batch.
};

/// Where the least time for the batch goes, on the slowest stage.
struct StepTime {
  double kernels = 0;
  double collectives = 0; ///< That kernels wait for.
  double bubble = 0;      ///< Waiting for other stages.
  double optimizer = 0;
  double offloading = 0; ///< Copies and host work that nothing else hides.

  double total() const { return kernels + collectives + bubble + optimizer + offloading; }
};

/// One collective of a step, over all the steps that the batch takes.
struct Exchange {
  std::string scope;
  CollectiveKind kind = CollectiveKind::AllReduce;
  std::string axes, cause;
  Count calls = 0;
  Count bytes = 0; ///< As collectiveBytes() counts them.
  double seconds = 0;
  bool overlapped = false; ///< It runs beside the kernels.
  int64_t stage = 0;
  bool inUpdate = false;
};

/// A closed formula's FLOPs, or the reason that it does not apply.
struct Estimate {
  std::string_view key, name;
  std::string_view assumes;
  Result<Count> flops;
};

struct Utilization {
  double modelFlopsPerSecond = 0, executedFlopsPerSecond = 0; ///< On each device.
  std::optional<double> model, hardware;                      ///< MFU and HFU, as fractions.
};

struct Report {
  std::string modelName, dataType, architecture;
  std::string quantize;      ///< Empty if it is off.
  std::string_view training; ///< "full", "lora", or empty.
  int64_t recomputedLayers = 0;
  int64_t sequencesInFlight = 1;
  int64_t steps = 1; ///< The micro-batches or chunks that the batch takes.
  Scenario scenario;

  std::vector<Layer> layers;
  Cost optimizer; ///< The update that ends a train step. It has no matmuls.
  Memory memory;  ///< With everything on the device, on the fullest stage.
  std::vector<StageCost> stages;
  std::optional<Offloading> offloading;
  /// The most device memory in use during each of equal runs of a step.
  std::vector<int64_t> memoryProfile;
  std::vector<Estimate> estimates;
  Mesh mesh;
  std::string layout;
  std::vector<Exchange> exchanges;

  /// Each part over all layers.
  Parts parts() const;
  Cost total() const;
  Count exchangedBytes() const;
  /// At the device's peaks, which no run can beat.
  StepTime ceiling() const;
  double predictedSeconds() const { return ceiling().total(); }
  /// At the scenario's efficiency.
  double likelySeconds() const;
  /// On the fullest device, without what is offloaded.
  Count deviceBytes() const;
  /// Nothing if the device's memory is unknown.
  std::optional<bool> fits() const;
  /// Nothing without a measured time.
  std::optional<Utilization> utilization() const;
  /// An estimate's excess over the model's FLOPs, as a fraction of them.
  double differenceOf(Count estimate) const;
};

enum class Format : uint8_t { Table, Json, Csv, Html };
inline constexpr std::array<std::string_view, 4> kFormatNames = {"table", "json", "csv", "html"};

std::string writeTable(const Report &report);
std::string writeJson(const Report &report);
std::string writeCsv(const Report &report);
/// One page that loads nothing and runs no script.
std::string writeHtml(const Report &report);
std::string write(const Report &report, Format format);

} // namespace llmc::cost
