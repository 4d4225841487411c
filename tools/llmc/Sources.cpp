#include "tools/llmc/Sources.h"

#include "runtime/checkpoint/AdapterSlots.h"
#include "runtime/checkpoint/gguf/GgufModel.h"
#include "runtime/train/Trainer.h"
#include "tools/cli/Loading.h"
#include "tools/cli/RankProcess.h"
#include "tools/llmc/CompileFlags.h"
#include "tools/llmc/StoredFlags.h"

#include <CLI/CLI.hpp>

#include <set>

namespace llmc {
namespace {

namespace fs = std::filesystem;
using Flags = std::vector<std::string>; ///< Each as "--name=value".

/// A supervisor's ranks run its command line again, and must all get the artifact that it did.
constexpr char kCompiledVariable[] = "LLMC_COMPILED_ARTIFACT",
               kDraftVariable[] = "LLMC_COMPILED_DRAFT";

const std::set<std::string> kNotForServing = {
    "--help",        "--output",        "--compile-to", "--reproducer",       "--buckets-from",
    "--max-buckets", "--chat-template", "--recompute",  "--offloaded-update", "--host-bandwidth",
    "--lora-dropout"};

/// An artifact may have any name, and may come through a pipe.
bool isSource(const std::string &name) {
  std::error_code ignored;
  const fs::path extension = fs::path(name).extension();
  const Result<fs::path> gguf = findGguf(name);
  return !namesArtifact(name) &&
         (!fs::exists(name, ignored) || fs::is_directory(name, ignored) || extension == ".mlir" ||
          extension == ".json" || extension == ".safetensors" || (gguf.ok() && !gguf->empty()));
}

bool has(const Flags &flags, const std::string &name) {
  return std::ranges::any_of(flags,
                             [&](const std::string &flag) { return flag.starts_with(name + "="); });
}

Result<std::string> compile(const ModelOptions &model, Flags words) {
  if (!model.weights.empty())
    words.push_back("--weights=" + model.weights);
  if (model.randomWeights)
    words.emplace_back("--random-weights");
  words.insert(words.end(), {"--", model.artifact});
  CLI::App command;
  CompileCommand compile;
  addArtifactFlags(command, compile);
  command.parse(Flags(words.rbegin(), words.rend()));
  LLMC_TRY(resolveFlags(command, compile));
  return compile.runCached();
}

/// The flags that let the adapters run unmerged. None if they already do, or cannot. Loading
/// reports whatever is wrong with one.
Flags findSlotFlags(const ModelOptions &model, const Artifact *artifact) {
  std::vector<Adapter> adapters;
  std::vector<NamedAdapter> all = model.namedAdapters;
  if (!model.adapter.empty())
    all.push_back({"", model.adapter});
  const int64_t slots = std::max<int64_t>(std::ssize(model.namedAdapters), 1);
  bool allFit = artifact && adapterSlotsOf(*artifact) >= slots;
  for (const auto &[name, folder] : all) {
    Result<Adapter> adapter = Adapter::openForText(folder);
    if (!adapter.ok() || !checkIsPlainLora(*adapter).ok())
      return {};
    allFit = allFit && checkFitsSlots(*adapter, *artifact).ok();
    adapters.push_back(*std::move(adapter));
  }
  return adapters.empty() || allFit ? Flags() : slotFlagsFor(adapters, slots);
}

/// What an artifact left to the defaults stays as it was, though its train step is dropped.
Flags flagsThatKeep(const Artifact &artifact) {
  return {"--arch=" + artifact.architecture, "--train=none",
          fmt::format("--max-batch={}", artifact.maxBatch * artifact.mesh.replicas()),
          fmt::format("--max-seq-len={}", artifact.maxSequenceLength)};
}

/// Room for an adapter can cost a model its small cache, which merging keeps. But stored codes take
/// no merge.
bool isBetterMerged(const std::string &path) {
  const Result<Artifact> artifact = readArtifact(path);
  const auto hasStoredCodes = [](const Weight &weight) {
    return weight.encoding().isGrouped() && !weight.rounding.isGrouped();
  };
  return artifact.ok() && std::ranges::none_of(artifact->weights, hasStoredCodes) &&
         std::ranges::any_of(artifact->fusions, [](const FusionNote &note) {
           return !note.fused && note.kind == kLatentAttention;
         });
}

/// `servesOnly` is false for a command that would use a train step.
Result<std::string> findArtifact(const ModelOptions &model, Flags flags, bool servesOnly) {
  const bool mustCompile = isSource(model.artifact) || !flags.empty();
  if (has(flags, "--adapters") || has(flags, "--train") ||
      (model.adapter.empty() && model.namedAdapters.empty()))
    return mustCompile ? compile(model, flags) : model.artifact;

  std::optional<Artifact> artifact;
  if (std::error_code ignored; !mustCompile) {
    if (!namesArtifact(model.artifact) || !fs::is_regular_file(model.artifact, ignored))
      return model.artifact;
    LLMC_ASSIGN(artifact, readArtifact(model.artifact));
    if (artifact->source.empty() || (!servesOnly && artifact->training.kind != TrainingKind::None))
      return model.artifact;
  }
  if (Flags more = findSlotFlags(model, artifact ? &*artifact : nullptr); !more.empty()) {
    std::erase_if(
        more, [&](const std::string &flag) { return has(flags, flag.substr(0, flag.find('='))); });
    std::ranges::copy(artifact ? flagsThatKeep(*artifact) : flags, std::back_inserter(more));
    // A lone adapter can still be merged, as on a machine that lacks the CUDA Toolkit.
    if (Result<std::string> compiled = compile(model, more);
        (compiled.ok() && !isBetterMerged(*compiled)) || !model.namedAdapters.empty())
      return std::move(compiled).within(
          "making room for the adapters, which must be of this model");
  }
  return mustCompile ? compile(model, flags) : model.artifact;
}

/// A source is compiled for the served model's device and limits, in its own type.
Result<std::string> findDraftArtifact(const ModelOptions &model) {
  const std::string &name = model.drafts.source;
  if (name.empty() || name == DraftOptions::kNgram || !isSource(name))
    return name;
  LLMC_ASSIGN(const Artifact served, readArtifact(model.artifact));
  const ModelOptions draft{.artifact = name, .randomWeights = model.randomWeights};
  const Flags flags = {served.target == Target::Cuda ? "--target=cuda" : "--target=cpu",
                       "--arch=" + served.architecture,
                       fmt::format("--max-batch={}", served.maxBatch * served.mesh.replicas())};
  Flags asLong = flags;
  asLong.push_back(fmt::format("--max-seq-len={}", served.maxSequenceLength));
  // A model with fewer positions refuses that length, and drafts as far as it can.
  Result<std::string> compiled = compile(draft, asLong);
  return compiled.ok() ? compiled
                       : compile(draft, flags).within("--speculate takes ngram or a draft model");
}

/// A train step has LoRA's dropout only if it was compiled with it, which costs the others nothing.
/// Training reports whatever is wrong with the artifact or the adapter.
Result<std::string> findTrainingArtifact(const ModelOptions &model) {
  if (std::error_code ignored;
      model.adapter.empty() || !fs::is_regular_file(model.artifact, ignored))
    return model.artifact;
  const Result<Artifact> artifact = readArtifact(model.artifact);
  const Result<AdapterConfig> config =
      readAdapterConfig(fs::path(model.adapter) / kAdapterConfigFile);
  if (!artifact.ok() || !config.ok() || artifact->source.empty() ||
      !lacksLoraDropout(*artifact, config->settings))
    return model.artifact;
  return compile(model, {"--arch=" + artifact->architecture,
                         fmt::format("--lora-dropout={}", config->settings.dropout)})
      .within("adding the adapter's dropout, which --no-dropout leaves out");
}

/// Puts what `find` gives in the place of the model's artifact.
Status replaceArtifact(ModelOptions &model, const std::function<Result<std::string>()> &find) {
  const char *compiled = isSupervised() ? std::getenv(kCompiledVariable) : nullptr;
  LLMC_ASSIGN(model.artifact, compiled ? std::string(compiled) : find());
  setenv(kCompiledVariable, model.artifact.c_str(), 1);
  return {};
}

} // namespace

std::function<Status(ModelOptions &)> acceptSources(CLI::App &command) {
  if (command.get_name() == "train")
    return [](ModelOptions &model) {
      model.source = model.artifact;
      return replaceArtifact(model, [&] { return findTrainingArtifact(model); });
    };
  command.get_option("artifact")
      ->type_name("MODEL")
      ->description("An artifact, or any source that compile takes. With compile's flags, such as "
                    "--dtype, --quantize, --max-seq-len and --mesh, either is compiled and cached");
  CLI::App compileCommand;
  CompileCommand unused;
  addArtifactFlags(compileCommand, unused);
  std::vector<const CLI::Option *> options;
  for (const CLI::Option *own : compileCommand.get_options()) {
    const std::string name = own->get_name();
    if (own->nonpositional() && !kNotForServing.contains(name) &&
        !command.get_option_no_throw(name))
      options.push_back(
          (own->get_items_expected_min() > 0 ? command.add_option(name) : command.add_flag(name))
              ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
              ->group(""));
  }
  return [options, servesOnly = command.get_name() != "bench"](ModelOptions &model) {
    Flags flags;
    for (const CLI::Option *option : options)
      for (const std::string &value : option->results())
        flags.push_back(fmt::format("--{}={}", option->get_lnames().front(), value));
    if (isSource(model.artifact))
      model.source = model.artifact;
    LLMC_TRY(replaceArtifact(model, [&] { return findArtifact(model, flags, servesOnly); }));
    const char *draft = isSupervised() ? std::getenv(kDraftVariable) : nullptr;
    LLMC_ASSIGN(model.drafts.source, draft ? std::string(draft) : findDraftArtifact(model));
    setenv(kDraftVariable, model.drafts.source.c_str(), 1);
    return Status();
  };
}

} // namespace llmc
