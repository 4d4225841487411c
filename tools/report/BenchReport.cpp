#include "tools/report/BenchReport.h"

#include "kernels/abi/Step.h"
#include "runtime/artifact/MemoryPlan.h"
#include "runtime/artifact/ModelFlops.h"
#include "runtime/base/Quantities.h"
#include "tools/cli/terminal/Output.h"
#include "tools/report/BenchTable.h"
#include "tools/report/CollectiveReport.h"
#include "tools/report/Inspect.h"

#include <cmath>
#include <numeric>

namespace llmc {
namespace {

std::string modeOf(const GenerationSettings &settings) {
  if (settings.numBeams > 1)
    return settings.samples() ? "beam sampling" : "beam search";
  return settings.samples() ? "sampling" : "greedy";
}

/// NaN above the limit, which then did not hold for the work.
double shareOf(double rate, double limit) { return rate <= limit ? rate / limit : NAN; }

BenchFigures deriveFigures(const Measurements &measured, Executor &executor) {
  const Artifact &artifact = executor.artifact();
  const ServingWorkload &workload = measured.workload;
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
  const MemoryPlan memory(artifact);
  int64_t cacheBytes = 0;
  for (const std::vector<PoolSize> pools = executor.pools();
       const StateBuffer &state : artifact.states)
    cacheBytes += pools[state.group].pages * state.pageBytes;
  const double prefillRate = perSecond(measured.prefill.promptTokens, measured.prefill.seconds);
  const double stepRate = perSecond(decode.steps, decode.seconds);
  const auto bytesRead = [&](int64_t steps, int64_t runs, int64_t positions) {
    int64_t cached = 0;
    for (const auto &[group, pageBytes, fullBatchPages] : memory.statePools)
      if (group.kind != StateKind::PerSequence)
        cached += pageBytes / kPageSize *
                  (group.window > 0 ? std::min(positions, runs * group.window) : positions);
    return steps * artifact.streamedWeightBytes + cached / replicas;
  };
  const double decodeBandwidth =
      perSecond(bytesRead(decode.steps, decode.steps * decode.sequences, decode.attendedPositions),
                decode.seconds);
  const double readBandwidth = measured.roofline.bytesPerSecond;
  double promptFlops = 0;
  int64_t newTokens = 0;
  for (const auto [prompt, answer] : workload.requests) {
    promptFlops += prefillFlops(artifact, prompt) * ranks / replicas;
    newTokens += answer;
  }
  const double prefillFlopsRate = promptFlops / measured.prefill.seconds;
  const std::optional<DataType> quantized = quantizedTypeOf(artifact);
  const bool inIntegers = quantized && *quantized != DataType::F8 &&
                          artifact.target == Target::Cpu && artifact.dataType != DataType::F32;
  const int64_t decodeBatch = decode.sequences / measured.settings.numBeams;

  return {
      {"model", artifact.modelName},
      {"device", executor.device().name()},
      {"ranks", ranks},
      {"stages", artifact.mesh.stages()},
      {"dtype", nameOf(artifact.dataType)},
      {"quantize", quantized ? BenchFigures(nameOf(*quantized)) : BenchFigures()},
      {"random_weights", measured.randomWeights},
      {"mode", modeOf(measured.settings)},
      {"batch", workload.batch},
      {"prompt_len", workload.promptLength},
      {"shortest_prompt", workload.shortestPrompt},
      {"new_tokens", workload.newTokens},
      {"requests", workload.requests.size()},
      {"seconds", measured.totalSeconds},
      {"prompt_flops", promptFlops},
      {"decode_bytes", bytesRead(measured.decodeSteps, measured.runs, measured.attendedPositions)},
      {"prefill_tokens_per_s", prefillRate},
      {"prefill_flops_per_s", prefillFlopsRate},
      {"peak_flops_per_s", peakFlops},
      {"prefill_mfu", inIntegers ? NAN : shareOf(prefillFlopsRate, peakFlops)},
      {"decode_batch", decodeBatch},
      {"decode_tokens_per_s",
       perSecond(decode.steps * decodeBatch + decode.drafts.accepted, decode.seconds)},
      {"drafted_tokens",
       measured.speculates ? BenchFigures(decode.drafts.drafted) : BenchFigures()},
      {"accepted_tokens",
       measured.speculates ? BenchFigures(decode.drafts.accepted) : BenchFigures()},
      {"decode_step_ms", 1000 / stepRate},
      {"decode_bandwidth", decodeBandwidth},
      {"read_bandwidth", readBandwidth},
      {"decode_bandwidth_share", shareOf(decodeBandwidth, readBandwidth)},
      {"tokens_per_s", perSecond(newTokens, measured.totalSeconds)},
      {"collectives",
       describeTraffic(measured.trafficBefore, measured.trafficAfter, artifact.mesh)},
      {"load_s", measured.loadSeconds},
      {"weight_bytes", weightBytes},
      {"cache_bytes", cacheBytes},
      {"peak_rss_bytes", measured.peakResidentBytes}};
}

std::string formatTable(const BenchFigures &figures) {
  BenchTable table(figures);
  const int64_t shortest = table.count("shortest_prompt");
  table.add("workload", fmt::format("batch {}, {}{} tokens in, {}{} out, {}", table.count("batch"),
                                    shortest > 0 ? fmt::format("{} to ", shortest) : "",
                                    table.count("prompt_len"), shortest > 0 ? "up to " : "",
                                    table.count("new_tokens"), table.text("mode")));
  if (table.count("requests") != table.count("batch"))
    table.add("requests",
              fmt::format("{} in {:.2f} s", table.count("requests"), table.number("seconds")));
  const bool hasMfu = !std::isnan(table.number("prefill_mfu"));
  table.add("prefill",
            fmt::format("{:.1f} tokens/s, {}", table.number("prefill_tokens_per_s"),
                        formatFlopsRate(table.number("prefill_flops_per_s"),
                                        hasMfu ? table.number("peak_flops_per_s") : NAN)));
  if (table.count("decode_batch") > 0)
    table.add("decode", fmt::format("{:.1f} tokens/s, {:.3f} ms a step at batch {}",
                                    table.number("decode_tokens_per_s"),
                                    table.number("decode_step_ms"), table.count("decode_batch")));
  if (!figures["drafted_tokens"].is_null())
    table.add("drafts", fmt::format("{} of {} accepted", table.count("accepted_tokens"),
                                    table.count("drafted_tokens")));
  const double decoded = table.number("decode_bandwidth"), read = table.number("read_bandwidth");
  if (decoded <= read)
    table.add("bandwidth",
              fmt::format("decode reads {:.1f} GB/s, {:.0f}% of the {:.1f} GB/s measured",
                          decoded / 1e9, 100 * decoded / read, read / 1e9));
  else if (decoded > read)
    table.add("bandwidth",
              fmt::format("decode counts {:.1f} GB/s, over the {:.1f} GB/s measured: not all came "
                          "from memory, or the host was busy",
                          decoded / 1e9, read / 1e9));
  table.add("overall",
            fmt::format("{:.1f} new tokens/s, prefill included", table.number("tokens_per_s")));
  if (table.count("ranks") > 1)
    table.add("traffic",
              summarizeTraffic(figures["collectives"]) +
                  (table.count("stages") > 1 ? " on a rank of each stage, summed" : " on a rank"));
  table.add("load", fmt::format("{:.2f} s", table.number("load_s")));
  table.add("memory", fmt::format("weights {}, cache pool {}, peak host memory {}",
                                  describeBytes(table.count("weight_bytes")),
                                  describeBytes(table.count("cache_bytes")),
                                  describeBytes(table.count("peak_rss_bytes"))));
  return table.rows();
}

} // namespace

std::string formatBenchReport(const Measurements &measured, Executor &executor, bool json) {
  BenchFigures figures = deriveFigures(measured, executor);
  measured.profile.addTo(figures);
  return json ? formatJsonLine(figures) : formatTable(figures) + measured.profile.format();
}

} // namespace llmc
