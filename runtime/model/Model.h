// A model that is loaded for serving: all that the command line, C and Python need of one.
#pragma once

#include "runtime/engine/InOrder.h"
#include "runtime/model/RequestParser.h"

namespace llmc {

struct TextOptions {
  std::filesystem::path templateFile; ///< Replaces the checkpoint's chat template, unless empty.
  ChatOptions chat;
};

/// Any thread may use it, and the requests of all are batched together.
class Model {
public:
  /// Without `text` it reads no tokenizer, and has no parser.
  static Result<std::unique_ptr<Model>> load(const std::filesystem::path &artifact,
                                             const LoadOptions &options,
                                             const std::optional<TextOptions> &text);

  const Artifact &artifact() const { return executor_->artifact(); }
  /// Only while no request is open may its device be used, or its commands be timed.
  Executor &executor() { return *executor_; }
  Engine &engine() { return *engine_; }
  const RequestParser &parser() const { return *parser_; }
  /// The checkpoint's generation settings. Scoring does without, so a failure waits here.
  const Result<GenerationSettings> &defaults() const { return defaults_; }

private:
  explicit Model(std::unique_ptr<Executor> executor);

  // Each member borrows from those above it.
  std::unique_ptr<Executor> executor_;
  Result<GenerationSettings> defaults_;
  std::optional<RequestParser> parser_;
  std::unique_ptr<Engine> engine_;
};

} // namespace llmc
