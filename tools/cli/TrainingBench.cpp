#include "tools/cli/TrainingBench.h"

#include "runtime/artifact/MemoryPlan.h"
#include "runtime/base/Quantities.h"
#include "runtime/train/TrainedArrays.h"
#include "runtime/train/TrainingSettings.h"
#include "tools/cli/terminal/Output.h"
#include "tools/report/BenchTable.h"
#include "tools/report/CollectiveReport.h"
#include "tools/report/Profile.h"
#include "tools/report/StepMemory.h"
#include "tools/report/TrainingTimes.h"

namespace llmc {
namespace {

BenchFigures deriveFigures(const TrainingTimes &times, const TrainingWorkload &workload,
                           double peakOfOneRank, Executor &executor) {
  const Artifact &artifact = executor.artifact();
  const double peakFlops = peakOfOneRank * static_cast<double>(artifact.mesh.ranks());
  const Training &training = artifact.training;
  const StepMemory memory(artifact);
  return {{"model", artifact.modelName},
          {"device", executor.device().name()},
          {"ranks", artifact.mesh.ranks()},
          {"stages", artifact.mesh.stages()},
          {"dtype", nameOf(artifact.dataType)},
          {"mode", training.kind == TrainingKind::Lora ? "lora" : "full"},
          {"recompute", training.recompute},
          {"batch", workload.batch},
          {"seq_len", workload.length},
          {"train_tokens_per_s", static_cast<double>(times.tokens) / times.step},
          {"train_flops_per_s", times.modelFlops / times.step},
          {"peak_flops_per_s", peakFlops},
          {"mfu", times.modelFlops / times.step / peakFlops},
          {"train_step_ms", 1000 * times.step},
          {"forward_backward_ms", 1000 * times.forwardAndBackward},
          {"forward_ms", 1000 * times.forward},
          {"backward_ms", 1000 * (times.forwardAndBackward - times.forward)},
          {"update_ms", 1000 * std::max(0.0, times.step - times.forwardAndBackward)},
          {"update_alone_ms", 1000 * times.updateAlone},
          {"steps", times.steps},
          {"store_bytes", memory.offload ? memory.offload->storeBytes : 0},
          {"bytes_to_device", memory.bytesToDevice},
          {"bytes_from_device", memory.bytesFromDevice},
          {"device_bytes", MemoryPlan(artifact, Use::Training).deviceBytes(0)}};
}

std::string formatTable(const BenchFigures &figures) {
  BenchTable table(figures);
  table.add("workload", fmt::format("batch {}, {} tokens each, {} training{}", table.count("batch"),
                                    table.count("seq_len"), table.text("mode"),
                                    table.flag("recompute") ? " with recompute" : ""));
  table.add("train", fmt::format("{:.1f} tokens/s, {}", table.number("train_tokens_per_s"),
                                 formatFlopsRate(table.number("train_flops_per_s"),
                                                 table.number("peak_flops_per_s"))));
  table.add(
      "step",
      fmt::format("{:.1f} ms, the median of {}: {:.1f} forward, {:.1f} backward, {:.1f} update",
                  table.number("train_step_ms"), table.count("steps"), table.number("forward_ms"),
                  table.number("backward_ms"), table.number("update_ms")));
  if (table.count("store_bytes") > 0)
    table.add("offloaded",
              fmt::format("{}; a step moves {} in and {} out; the update alone takes {:.1f} ms",
                          describeBytes(table.count("store_bytes")),
                          describeBytes(table.count("bytes_to_device")),
                          describeBytes(table.count("bytes_from_device")),
                          table.number("update_alone_ms")));
  if (table.count("ranks") > 1)
    table.add("traffic", summarizeTraffic(figures["collectives"]) + " a step on a rank" +
                             (table.count("stages") > 1 ? " of each stage, summed" : ""));
  table.add("memory", fmt::format("{} on the device, peak host memory {}",
                                  describeBytes(table.count("device_bytes")),
                                  describeBytes(table.count("peak_rss_bytes"))));
  return table.rows();
}

} // namespace

Status benchTraining(const BenchOptions &options, const Artifact &artifact) {
  const TrainingWorkload workload{
      options.batch > 0 ? options.batch : artifact.maxBatch * artifact.mesh.replicas(),
      options.promptLength > 0 ? options.promptLength : artifact.maxSequenceLength};
  LLMC_TRY(TrainingSettings{.batch = workload.batch}.check());
  if (workload.length > artifact.maxSequenceLength)
    return fail("--prompt-len {} is over the limit of {} (compile's --max-seq-len)",
                workload.length, artifact.maxSequenceLength);
  if (options.newTokens > 0 || options.requests > 0 || options.shortestPrompt > 0 ||
      options.model.cacheTokens > 0 || !options.settings.edits.empty())
    printWarning(
        fmt::format("{} trains, so its train step is timed; --new-tokens, --requests, "
                    "--shortest-prompt, --cache-tokens and the flags of sampling have no effect",
                    options.model.artifact));
  const ModelOptions source = benchedWeights(options.model, artifact);
  LLMC_ASSIGN(const auto executor, loadFor(Use::Training, source));
  if (artifact.training.kind == TrainingKind::Lora)
    LLMC_TRY(loadFactors(*executor, nullptr, 0));

  LLMC_ASSIGN(const TrainingTimes times, timeTraining(*executor, workload));
  // Before the bandwidth probe, whose buffer is no part of training.
  const int64_t residentBytes = peakResidentBytes();
  Roofline roofline{peakFlopsOf(*executor)};
  Profile kernels;
  if (options.profile) {
    roofline.bytesPerSecond = readBandwidthOf(executor->device());
    LLMC_ASSIGN(kernels, profile(*executor, roofline, {workload.length},
                                 [&] { return runTrainingSteps(*executor, workload); }));
  }

  BenchFigures figures = deriveFigures(times, workload, roofline.flopsPerSecond, *executor);
  figures["peak_rss_bytes"] = residentBytes;
  figures["random_weights"] = source.randomWeights;
  figures["collectives"] =
      describeTraffic(times.trafficBefore, times.trafficAfter, artifact.mesh, times.steps);
  kernels.addTo(figures);
  printResult(options.json ? formatJsonLine(figures) : formatTable(figures) + kernels.format());
  return {};
}

} // namespace llmc
