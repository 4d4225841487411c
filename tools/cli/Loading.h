// What the commands that run a model start with: a loaded artifact and its generation settings.
#pragma once

#include "runtime/executor/Executor.h"
#include "runtime/model/Model.h"

namespace llmc {

struct ModelOptions {
  std::string artifact;
  std::string source; ///< What was named in its place, if it has been compiled on the way.
  std::string weights;
  std::string adapter;
  std::vector<NamedAdapter> namedAdapters;
  bool randomWeights = false, initMissing = false;
  uint64_t seed = 0; ///< For the second.
  int threads = 0;
  int64_t cacheTokens = 0;
  DraftOptions drafts;
};

/// Shows progress and warnings on stderr.
Result<std::unique_ptr<Executor>> loadFor(Use use, const ModelOptions &options);
/// The same for serving. Without `text`, requests are token ids.
Result<std::unique_ptr<Model>> loadModel(const ModelOptions &options,
                                         const std::optional<TextOptions> &text = {});
/// All that a rank other than the first does for a command that only answers requests.
Status followFirstRank(const ModelOptions &options);

/// NaN for a GPU that has no datasheet here.
double peakFlopsOf(Executor &executor);
/// NaN, after a warning, if it cannot be measured.
double readBandwidthOf(Device &device);

/// The settings that flags gave, to be laid over a checkpoint's defaults.
struct SettingFlags {
  std::vector<std::function<void(GenerationSettings &)>> edits;

  GenerationSettings over(GenerationSettings settings) const;
  /// Refuses a bad value before any time goes into loading.
  Status check() const { return over({}).check(); }
};

/// The checkpoint's defaults under `flags`. Unless they give a seed, each run has a new one.
Result<GenerationSettings> resolveSettings(const Model &model, const SettingFlags &flags);

} // namespace llmc
