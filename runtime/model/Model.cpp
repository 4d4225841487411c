#include "runtime/model/Model.h"

namespace llmc {

Model::Model(std::unique_ptr<Executor> executor)
    : executor_(std::move(executor)),
      defaults_(readGenerationDefaults(executor_->checkpointFolder())) {}

Result<std::unique_ptr<Model>> Model::load(const std::filesystem::path &artifact,
                                           const LoadOptions &options,
                                           const std::optional<TextOptions> &text) {
  LLMC_ASSIGN(auto executor, loadExecutor(artifact, options));
  std::unique_ptr<Model> model(new Model(std::move(executor)));
  if (text) {
    LLMC_ASSIGN(TextSource source, openTextSource(model->executor_->checkpointFolder(),
                                                  options.adapter, text->templateFile));
    model->parser_.emplace(std::move(source), model->artifact().vocabulary, text->chat,
                           options.warn);
  }
  LLMC_ASSIGN(model->engine_,
              Engine::create(*model->executor_, text ? model->parser_->tokenizer() : nullptr));
  return model;
}

} // namespace llmc
