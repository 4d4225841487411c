// A model that is loaded for serving: all that the command line, C and Python need of one.
#pragma once

#include "runtime/engine/InOrder.h"
#include "runtime/model/RequestParser.h"

namespace llmc {

struct TextOptions {
  std::filesystem::path templateFile; ///< Replaces the checkpoint's chat template, unless empty.
  ChatOptions chat;
};

struct DraftOptions {
  static constexpr std::string_view kNgram = "ngram";

  std::string source; ///< kNgram, or a draft model's artifact. Empty for no speculation.
  int64_t tokens = 0; ///< The drafts of a sequence in a step. 0 takes as many as pay.
};

/// Any thread may use it, and the requests of all are batched together.
class Model {
public:
  /// Without `text` it reads no tokenizer, and has no parser.
  static Result<std::unique_ptr<Model>> load(const std::filesystem::path &artifact,
                                             LoadOptions options,
                                             const std::optional<TextOptions> &text,
                                             const DraftOptions &drafts = {});

  const Artifact &artifact() const { return executor_->artifact(); }
  /// Only while no request is open may its device be used, or its commands be timed.
  Executor &executor() { return *executor_; }
  Engine &engine() { return *engine_; }
  /// That of the requests which name no adapter.
  const RequestParser &parser() const { return *parsers_.front(); }
  /// Gives `base` the slot of the adapter that its settings name, and returns that one's parser.
  Result<const RequestParser *> parserFor(Request &base) const;
  /// `base`, with the prompt and the settings that `object` has.
  Result<Request> parse(OrderedJson object, Request base) const;
  const std::vector<std::string> &adapterNames() const { return adapterNames_; }
  /// The checkpoint's generation settings. Scoring does without, so a failure waits here.
  const Result<GenerationSettings> &defaults() const { return defaults_; }

private:
  explicit Model(std::unique_ptr<Executor> executor);

  Status addParser(const std::filesystem::path &adapter, const LoadOptions &options,
                   const TextOptions &text);

  // Each member borrows from those above it.
  std::unique_ptr<Executor> executor_;
  Result<GenerationSettings> defaults_;
  std::vector<std::string> adapterNames_;               ///< From slot 1 on.
  std::vector<std::shared_ptr<RequestParser>> parsers_; ///< By slot.
  std::unique_ptr<Engine> engine_;
};

} // namespace llmc
