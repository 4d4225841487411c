#include "runtime/api/Model.h"

#include "runtime/api/Error.h"
#include "runtime/api/Structs.h"
#include "runtime/base/Printable.h"

namespace llmc::api {
namespace {

Result<LoadOptions> readLoadOptions(const llmc_load_options &given) {
  if (given.weights && given.random_weights)
    return fail("weights and random_weights are both set; give one");
  if (given.threads < 0)
    return fail("threads is {}; it must be at least 0", given.threads);
  if (given.cache_tokens < 0)
    return fail("cache_tokens is {}; it must be at least 0", given.cache_tokens);
  LoadOptions options;
  options.weights = given.weights ? given.weights : "";
  options.adapter = given.adapter ? given.adapter : "";
  LLMC_ASSIGN(const auto names,
              readList("adapter_names", given.adapter_names, given.adapter_count));
  LLMC_ASSIGN(const auto folders,
              readList("adapter_folders", given.adapter_folders, given.adapter_count));
  for (size_t index = 0; index < names.size(); ++index) {
    if (!names[index] || !folders[index])
      return fail("an adapter's name or folder is NULL");
    options.namedAdapters.push_back({names[index], folders[index]});
  }
  options.randomWeights = given.random_weights != 0;
  options.threads = given.threads;
  options.cacheTokens = given.cache_tokens;
  options.warn = [given](const std::string &message) {
    if (given.on_warning)
      given.on_warning(given.user, printableLine(message).c_str());
  };
  options.progress = [given](int64_t loaded, int64_t total) {
    if (given.on_progress)
      given.on_progress(given.user, loaded, total);
  };
  return options;
}

llmc_model_info describe(Executor &executor) {
  const Artifact &artifact = executor.artifact();
  return {.size = sizeof(llmc_model_info),
          .name = artifact.modelName.c_str(),
          .target = artifact.target == Target::Cuda ? "cuda" : "cpu",
          .parameters = artifact.parameters,
          .vocabulary = artifact.vocabulary,
          .max_batch = artifact.maxBatch * artifact.mesh.replicas(),
          .max_seq_len = artifact.maxSequenceLength,
          .rank = static_cast<int32_t>(executor.ranks().rank()),
          .ranks = static_cast<int32_t>(executor.ranks().count())};
}

Status load(llmc_model &model, const char *path, const LoadOptions &options,
            const llmc_load_options &given) {
  LLMC_ASSIGN(model.loaded,
              Model::load(path, options,
                          TextOptions{given.chat_template ? given.chat_template : ""},
                          {given.speculate ? given.speculate : "", given.draft_tokens}));
  LLMC_TRY(model.loaded->defaults().status());
  for (const std::string &stop : model.loaded->defaults()->stop)
    model.defaultStops.push_back(stop.c_str());
  model.info = describe(model.loaded->executor());
  return {};
}

} // namespace
} // namespace llmc::api

using namespace llmc;
using namespace llmc::api;

const char *llmc_version() { return LLMC_VERSION; }

int32_t llmc_api_version() { return LLMC_API_VERSION; }

int32_t llmc_artifact_format() { return kArtifactFormatVersion; }

llmc_error *llmc_model_load(const char *path, const llmc_load_options *options,
                            llmc_model **model) {
  return withoutExceptions(LLMC_ERROR_LOAD, [&]() -> llmc_error * {
    if (model)
      *model = nullptr;
    if (!path || !model)
      return errorOf(LLMC_ERROR_USAGE, fail("{} is NULL", path ? "model" : "path"));
    const Result<llmc_load_options> given = readStruct(options);
    const Result<LoadOptions> how = given.ok() ? readLoadOptions(*given) : given.status();
    if (!how.ok())
      return errorOf(LLMC_ERROR_USAGE, how.status());
    auto loaded = std::make_unique<llmc_model>();
    if (llmc_error *error = errorOf(LLMC_ERROR_LOAD, load(*loaded, path, *how, *given)))
      return error;
    *model = loaded.release();
    return nullptr;
  });
}

void llmc_model_free(llmc_model *model) { delete model; }

const llmc_model_info *llmc_model_info_of(const llmc_model *model) { return &model->info; }
