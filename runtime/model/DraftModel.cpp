#include "runtime/model/DraftModel.h"

#include "runtime/checkpoint/gguf/GgufModel.h"
#include "runtime/executor/CheckpointSearch.h"
#include "runtime/text/Tokenizer.h"
#include "runtime/text/Unicode.h"

namespace llmc {
namespace {

namespace fs = std::filesystem;

/// Drafts pay only while few sequences run, so the rest of the memory is left to the served model.
constexpr int64_t kMostCacheTokens = 32768;

/// Null if it has none that can be read.
std::unique_ptr<Tokenizer> tokenizerOf(const Artifact &artifact, const fs::path &path,
                                       const fs::path &weights) {
  const fs::path folder = companionFolderOf(locateWeights(artifact, path, weights, false).path);
  Result<std::unique_ptr<Tokenizer>> tokenizer = loadTokenizer({.checkpoint = folder});
  return tokenizer.ok() ? *std::move(tokenizer) : nullptr;
}

/// Models of one family pad their tables to different sizes, and differ in their special tokens.
/// Neither can change an answer.
Status checkVocabulary(const Artifact &draft, const Tokenizer *own, const Artifact &served,
                       const Tokenizer *other) {
  const int64_t common = std::min(draft.vocabulary, served.vocabulary);
  const int64_t padding = own && other ? common / 100 : 0;
  if (std::max(draft.vocabulary, served.vocabulary) > common + padding)
    return fail("its vocabulary has {} tokens, and that of {} has {}", draft.vocabulary,
                served.modelName, served.vocabulary);
  for (int32_t token = 0; own && other && token < common; ++token)
    if (const std::string first = own->bytesOf(token), second = other->bytesOf(token);
        first != second && !first.empty() && !second.empty())
      return fail("its vocabulary is not that of {}: token {} is {} in place of {}",
                  served.modelName, token, excerpt(own->decode({&token, 1})),
                  excerpt(other->decode({&token, 1})));
  return {};
}

Status checkPrograms(const Artifact &draft, const Artifact &served) {
  if (draft.mesh.ranks() > 1)
    return fail("it is compiled for the mesh {}, and drafts are made on one rank; compile it "
                "without --mesh",
                draft.mesh.text());
  if (draft.target != served.target)
    return fail("it is compiled for {}, and the model for {}; they must share the device",
                draft.architecture, served.architecture);
  if (!draft.program(Phase::Prefill) || !draft.program(Phase::Decode))
    return fail("it has no programs for generation");
  return {};
}

} // namespace

Result<std::unique_ptr<Executor>>
loadDraftModel(const fs::path &draftPath, const fs::path &servedPath, const LoadOptions &options) {
  if (std::error_code ignored;
      fs::is_other(servedPath, ignored) || fs::is_other(draftPath, ignored))
    return fail("with a draft model, both artifacts must be files and not pipes");
  LLMC_ASSIGN(const Artifact served, readArtifact(servedPath));
  LLMC_ASSIGN(const Ranks ranks, Ranks::join(served.mesh).within(servedPath.string()));
  if (!ranks.leads())
    return std::unique_ptr<Executor>();
  LLMC_ASSIGN(const Artifact draft, readArtifact(draftPath).within("the draft model"));
  const std::string name = "the draft model " + draft.modelName;
  LLMC_TRY(checkPrograms(draft, served).within(name));
  LLMC_TRY(checkVocabulary(draft, tokenizerOf(draft, draftPath, {}).get(), served,
                           tokenizerOf(served, servedPath, options.weights).get())
               .within(name));

  const int64_t cacheTokens =
      std::min({kMostCacheTokens, draft.maxBatch * draft.maxSequenceLength,
                served.maxBatch * served.mesh.replicas() * served.maxSequenceLength,
                options.cacheTokens > 0 ? options.cacheTokens : kMostCacheTokens});
  return loadExecutor(draftPath,
                      {.randomWeights = options.randomWeights,
                       .threads = options.threads,
                       .cacheTokens = draft.placement.boundsAllMemory() ? 0 : cacheTokens,
                       .warn = options.warn,
                       .progress = options.progress})
      .within(name);
}

} // namespace llmc
