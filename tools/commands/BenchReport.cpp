#include "tools/commands/BenchReport.h"

#include "kernels/abi/Step.h"
#include "runtime/base/Json.h"
#include "runtime/format/ModelFlops.h"
#include "tools/commands/CollectiveReport.h"
#include "tools/commands/Inspect.h"
#include "tools/commands/Output.h"

#include <cmath>
#include <numeric>

namespace llmc {
namespace {

/// A figure that could not be measured is NaN, which JSON prints as null.
using Figures = nlohmann::ordered_json;

std::string modeOf(const GenerationSettings &settings) {
  if (settings.numBeams > 1)
    return settings.samples() ? "beam sampling" : "beam search";
  return settings.samples() ? "sampling" : "greedy";
}

Figures deriveFigures(const Measurements &measured, Executor &executor) {
  const Artifact &artifact = executor.artifact();
  const Workload &workload = measured.workload;
  const DecodeTotals &decode = measured.decode;
  const auto perSecond = [](int64_t amount, double seconds) {
    return seconds > 0 ? static_cast<double>(amount) / seconds : NAN;
  };

  // Bytes are one rank's. Tokens and FLOPs are all ranks'.
  const int64_t ranks = artifact.mesh.ranks(), replicas = artifact.mesh.replicas();
  const double peakFlops = measured.roofline.flopsPerSecond * ranks;
  int64_t weightBytes = 0;
  for (const Weight &weight : artifact.weights)
    weightBytes += weight.bytes();
  const int64_t pageBytes =
      std::accumulate(artifact.cachePageBytes.begin(), artifact.cachePageBytes.end(), int64_t{0});
  const double prefillRate = perSecond(measured.prefill.promptTokens, measured.prefill.seconds);
  const double stepRate = perSecond(decode.steps, decode.seconds);
  const double decodeBandwidth =
      perSecond(decode.steps * artifact.streamedWeightBytes +
                    decode.attendedPositions * (pageBytes / kPageSize) / replicas,
                decode.seconds);
  const double readBandwidth = measured.roofline.bytesPerSecond;
  const double prefillFlopsRate = prefillRate * prefillFlops(artifact, workload.promptLength) /
                                  workload.promptLength * ranks / replicas;
  const std::optional<DataType> quantized = quantizedTypeOf(artifact);
  const int64_t decodeBatch = decode.sequences / measured.settings.numBeams;

  return {{"model", artifact.modelName},
          {"device", executor.device().name()},
          {"ranks", ranks},
          {"dtype", nameOf(artifact.dataType)},
          {"quantize", quantized ? Figures(nameOf(*quantized)) : Figures()},
          {"random_weights", measured.randomWeights},
          {"mode", modeOf(measured.settings)},
          {"batch", workload.batch},
          {"prompt_len", workload.promptLength},
          {"new_tokens", workload.newTokens},
          {"prefill_tokens_per_s", prefillRate},
          {"prefill_flops_per_s", prefillFlopsRate},
          {"peak_flops_per_s", peakFlops},
          {"prefill_mfu", prefillFlopsRate / peakFlops},
          {"decode_batch", decodeBatch},
          {"decode_tokens_per_s", stepRate * decodeBatch},
          {"decode_step_ms", 1000 / stepRate},
          {"decode_bandwidth", decodeBandwidth},
          {"read_bandwidth", readBandwidth},
          {"decode_bandwidth_share", decodeBandwidth / readBandwidth},
          {"tokens_per_s", perSecond(workload.batch * workload.newTokens, measured.totalSeconds)},
          {"collectives",
           describeTraffic(measured.trafficBefore, measured.trafficAfter, artifact.mesh)},
          {"load_s", measured.loadSeconds},
          {"weight_bytes", weightBytes},
          {"cache_bytes", executor.cachePages() * pageBytes},
          {"peak_rss_bytes", measured.peakResidentBytes}};
}

std::string formatTable(const Figures &figures) {
  const auto text = [&](const char *key) { return figures[key].get<std::string>(); };
  const auto count = [&](const char *key) { return figures[key].get<int64_t>(); };
  const auto number = [&](const char *key) { return figures[key].get<double>(); };
  std::string table;
  const auto row = [&](std::string_view label, const std::string &value) {
    table += fmt::format("{:<11}{}\n", label, value);
  };

  row("model", fmt::format("{}, {}{}", text("model"), text("dtype"),
                           figures["random_weights"].get<bool>() ? ", random weights" : ""));
  row("device", count("ranks") == 1
                    ? text("device")
                    : fmt::format("{} ranks, each {}", count("ranks"), text("device")));
  row("workload", fmt::format("batch {}, {} tokens in, {} out, {}", count("batch"),
                              count("prompt_len"), count("new_tokens"), text("mode")));
  row("prefill",
      fmt::format("{:.1f} tokens/s, {}", number("prefill_tokens_per_s"),
                  formatFlopsRate(number("prefill_flops_per_s"), number("peak_flops_per_s"))));
  if (count("decode_batch") > 0)
    row("decode",
        fmt::format("{:.1f} tokens/s, {:.3f} ms a step at batch {}", number("decode_tokens_per_s"),
                    number("decode_step_ms"), count("decode_batch")));
  if (!std::isnan(number("decode_bandwidth_share")))
    row("bandwidth",
        fmt::format("decode reads {:.1f} GB/s, {:.0f}% of the {:.1f} GB/s measured",
                    number("decode_bandwidth") / 1e9, 100 * number("decode_bandwidth_share"),
                    number("read_bandwidth") / 1e9));
  row("overall", fmt::format("{:.1f} new tokens/s, prefill included", number("tokens_per_s")));
  if (count("ranks") > 1)
    row("traffic", summarizeTraffic(figures["collectives"]) + " on a rank");
  row("load", fmt::format("{:.2f} s", number("load_s")));
  row("memory", fmt::format("weights {}, cache pool {}, peak host memory {}",
                            formatBytes(count("weight_bytes")), formatBytes(count("cache_bytes")),
                            formatBytes(count("peak_rss_bytes"))));
  return table;
}

} // namespace

std::string formatBenchReport(const Measurements &measured, Executor &executor, bool json) {
  Figures figures = deriveFigures(measured, executor);
  measured.profile.addTo(figures);
  return json ? figures.dump(-1, ' ', false, Figures::error_handler_t::replace) + "\n"
              : formatTable(figures) + measured.profile.format();
}

} // namespace llmc
