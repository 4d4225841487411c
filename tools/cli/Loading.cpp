#include "tools/cli/Loading.h"

#include "tools/cli/terminal/Output.h"
#include "tools/cli/terminal/ProgressBar.h"

#include <cmath>
#include <random>

namespace llmc {

namespace {

/// Borrows `bar`.
LoadOptions loadOptionsOf(const ModelOptions &options, Use use, ProgressBar &bar) {
  return {.weights = options.weights,
          .randomWeights = options.randomWeights,
          .threads = options.threads,
          .cacheTokens = options.cacheTokens,
          .warn =
              [&bar](const std::string &message) {
                bar.clear();
                printWarning(message);
              },
          .progress = [&bar](int64_t done, int64_t total) { bar.update(done, total); },
          .training = use == Use::Training,
          .adapter = options.adapter,
          .namedAdapters = options.namedAdapters,
          .initMissing = options.initMissing,
          .seed = options.seed};
}

} // namespace

Result<std::unique_ptr<Executor>> loadFor(Use use, const ModelOptions &options) {
  ProgressBar bar("loading", ProgressBar::Unit::Bytes);
  return loadExecutor(options.artifact, loadOptionsOf(options, use, bar));
}

Result<std::unique_ptr<Model>> loadModel(const ModelOptions &options,
                                         const std::optional<TextOptions> &text) {
  ProgressBar bar("loading", ProgressBar::Unit::Bytes);
  return Model::load(options.artifact, loadOptionsOf(options, Use::Serving, bar), text,
                     options.drafts);
}

Status followFirstRank(const ModelOptions &options) {
  LLMC_ASSIGN(const auto model, loadModel(options));
  return model->engine().follow();
}

double peakFlopsOf(Executor &executor) {
  const Result<double> peak = executor.device().peakFlops(executor.artifact().dataType);
  return peak.ok() ? *peak : NAN;
}

double readBandwidthOf(Device &device) {
  const Result<double> bandwidth = device.measureReadBandwidth();
  if (!bandwidth.ok())
    printWarning(bandwidth.status().within("read bandwidth was not measured").message());
  return bandwidth.ok() ? *bandwidth : NAN;
}

GenerationSettings SettingFlags::over(GenerationSettings settings) const {
  for (const auto &edit : edits)
    edit(settings);
  return settings;
}

Result<GenerationSettings> resolveSettings(const Model &model, const SettingFlags &flags) {
  LLMC_ASSIGN(GenerationSettings defaults, model.defaults());
  defaults.seed = std::random_device()();
  GenerationSettings settings = flags.over(defaults);
  if (!settings.samples() && (settings.topK != defaults.topK || settings.topP != defaults.topP ||
                              settings.minP != defaults.minP))
    printWarning("--top-k, --top-p and --min-p apply only with a temperature above 0");
  if (settings.numBeams == 1 && settings.lengthPenalty != defaults.lengthPenalty)
    printWarning("--length-penalty applies only with more than one beam");
  return settings;
}

} // namespace llmc
