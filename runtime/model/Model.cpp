#include "runtime/model/Model.h"

#include "runtime/drafts/DraftSources.h"
#include "runtime/model/DraftModel.h"
#include "runtime/text/Unicode.h"

namespace llmc {

Model::Model(std::unique_ptr<Executor> executor)
    : executor_(std::move(executor)),
      defaults_(readGenerationDefaults(executor_->checkpointFolder())) {}

Result<std::unique_ptr<Model>> Model::load(const std::filesystem::path &artifact,
                                           LoadOptions options,
                                           const std::optional<TextOptions> &text,
                                           const DraftOptions &drafts) {
  std::vector<std::string> names;
  for (const NamedAdapter &adapter : options.namedAdapters) {
    if (adapter.name.empty() || std::ranges::count(names, adapter.name) > 0)
      return fail("each adapter needs a name of its own, and {} has {}", adapter.folder.string(),
                  excerpt(adapter.name));
    names.push_back(adapter.name);
  }
  if (drafts.tokens < 0 || drafts.tokens > kMaxDrafts)
    return fail("draft_tokens is {}; it must be from 0 to {}", drafts.tokens, kMaxDrafts);
  if (drafts.tokens > 0 && drafts.source.empty())
    return fail("draft_tokens is set, and speculate is not");
  Speculation speculation{.draftTokens = drafts.tokens};
  if (drafts.source == DraftOptions::kNgram) {
    speculation.source = makeNgramSource();
  } else if (!drafts.source.empty()) {
    // It comes first, as the served model's cache takes the memory that is left.
    LLMC_ASSIGN(auto draft, loadDraftModel(drafts.source, artifact, options));
    if (draft) {
      options.sibling = &draft->device();
      LLMC_ASSIGN(speculation.source, makeModelSource(std::move(draft)));
    }
  }
  LLMC_ASSIGN(auto executor, loadExecutor(artifact, options));
  std::unique_ptr<Model> model(new Model(std::move(executor)));
  model->adapterNames_ = std::move(names);
  if (text) {
    LLMC_TRY(model->addParser(options.adapter, options, *text));
    for (const NamedAdapter &adapter : options.namedAdapters)
      LLMC_TRY(model->addParser(adapter.folder, options, *text));
  }
  LLMC_ASSIGN(model->engine_,
              Engine::create(*model->executor_, text ? model->parser().tokenizer() : nullptr,
                             std::move(speculation)));
  return model;
}

Status Model::addParser(const std::filesystem::path &adapter, const LoadOptions &options,
                        const TextOptions &text) {
  LLMC_ASSIGN(TextSource source,
              openTextSource(executor_->checkpointFolder(), adapter, text.templateFile));
  // Most adapters bring no tokenizer or template, and a tokenizer is large.
  const auto same = std::ranges::find_if(
      parsers_, [&](const auto &parser) { return readsSameFiles(parser->source(), source); });
  parsers_.push_back(same != parsers_.end()
                         ? *same
                         : std::make_shared<RequestParser>(std::move(source), artifact().vocabulary,
                                                           text.chat, options.warn));
  return {};
}

Result<const RequestParser *> Model::parserFor(Request &base) const {
  const std::string &name = base.settings.adapter;
  const auto found = std::ranges::find(adapterNames_, name);
  if (!name.empty() && found == adapterNames_.end())
    return fail("no adapter called {} is loaded", excerpt(name));
  base.adapterSlot = name.empty() ? 0 : static_cast<int32_t>(1 + (found - adapterNames_.begin()));
  return parsers_[base.adapterSlot].get();
}

Result<Request> Model::parse(OrderedJson object, Request base) const {
  LLMC_TRY(RequestParser::readSettings(object, base.settings));
  LLMC_ASSIGN(const RequestParser *parser, parserFor(base));
  return parser->fromObject(std::move(object), std::move(base));
}

} // namespace llmc
