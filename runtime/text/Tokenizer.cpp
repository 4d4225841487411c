#include "runtime/text/Tokenizer.h"

#include "runtime/base/Files.h"
#include "runtime/text/Unicode.h"
#include "runtime/text/tokenizer/GatherTokens.h"
#include "runtime/text/tokenizer/ReadSteps.h"
#include "runtime/text/tokenizer/TokenizerClass.h"
#include "runtime/text/tokenizer/TokenizerFile.h"

namespace llmc {
namespace tokenizer {
namespace {

Status refuseOtherModels(Section model) {
  // The oldest files do not name their type.
  LLMC_ASSIGN(const std::string type, model.text("type", "BPE"));
  if (type != "BPE")
    return fail("type {} is not supported; only BPE is", excerpt(type));
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    LLMC_ASSIGN(const std::string affix, model.text(key, ""));
    if (!affix.empty())
      return fail("{} {} is not supported", key, excerpt(affix));
  }
  if (const Section dropout = model["dropout"]; dropout.present() && dropout.json() != 0)
    return fail("dropout is not supported");
  return {};
}

Result<BpeModel::Options> readOptions(Section model, const Vocabulary &vocabulary) {
  BpeModel::Options options;
  LLMC_ASSIGN(options.fuseUnknown, model.flag("fuse_unk", false));
  LLMC_ASSIGN(options.byteFallback, model.flag("byte_fallback", false));
  LLMC_ASSIGN(options.ignoreMerges, model.flag("ignore_merges", false));
  LLMC_ASSIGN(const std::string unknown, model.text("unk_token", ""));
  options.unknownId = vocabulary.find(unknown);
  if (!unknown.empty() && !options.unknownId)
    return fail("unk_token {} is not in the vocabulary", excerpt(unknown));
  return options;
}

Result<BpeModel> readModel(Section section, const TokenizerFile &tables) {
  LLMC_TRY(refuseOtherModels(section));
  LLMC_TRY(section.list("merges").status());
  if (tables.tokens.empty())
    return fail("\"vocab\" must map tokens to ids");
  Vocabulary vocabulary(tables.tokens.size());
  for (const auto &[token, id] : tables.tokens)
    vocabulary.add(token, id);
  LLMC_ASSIGN(const BpeModel::Options options, readOptions(section, vocabulary));

  BpeModel model(std::move(vocabulary), options, tables.merges.size());
  for (size_t index = 0; index < tables.merges.size(); ++index) {
    const auto &[left, right] = tables.merges[index];
    if (const Status added = model.addMerge(left, right); !added.ok())
      return added.within(fmt::format("merges[{}]", index));
  }
  return model;
}

// "truncation" and "padding" are not read: they are left over from whichever call came before the
// file was saved, and transformers resets both.
Result<std::unique_ptr<Tokenizer>> build(std::string_view json, const TokenizerConfig &config) {
  LLMC_ASSIGN(TokenizerFile parsed, parseTokenizerFile(json));
  const Section file(parsed.settings);
  if (!file["model"].present())
    return fail("there is no \"model\", so this is not a tokenizer file");
  applyClass(config, parsed.tokens.size(), parsed.settings);
  LLMC_ASSIGN(BpeModel model, readModel(file["model"], parsed).within("model"));
  LLMC_ASSIGN(auto addedTokens, gatherAddedTokens(file, config, model.vocabulary()));
  LLMC_ASSIGN(Normalizer normalizer, readNormalizer(file["normalizer"]).within("normalizer"));
  LLMC_ASSIGN(PreTokenizer words, readPreTokenizer(file["pre_tokenizer"]).within("pre_tokenizer"));
  LLMC_ASSIGN(Frame frame, readPostProcessor(file["post_processor"]).within("post_processor"));
  LLMC_ASSIGN(Decoder decoder, readDecoder(file["decoder"]).within("decoder"));

  const AddedToken *bos = config.named("bos_token");
  for (AddedToken &token : addedTokens) {
    token.readAsText = token.special && config.splitSpecialTokens;
    if (config.kind == TokenizerClass::CodeLlama && bos && token.content == bos->content)
      frame = {.before = {token.id}};
  }
  return makeTokenizer({std::move(addedTokens), std::move(normalizer), std::move(words),
                        std::move(model), std::move(frame), std::move(decoder)});
}

} // namespace
} // namespace tokenizer

Result<std::vector<int32_t>> Tokenizer::encodePrompt(std::string_view text) const {
  LLMC_ASSIGN(std::vector<int32_t> ids, encode(text, false));
  const std::span<const int32_t> leading = leadingTokens();
  auto rest = ids.begin();
  while (!leading.empty() && ids.end() - rest >= std::ssize(leading) &&
         std::equal(leading.begin(), leading.end(), rest))
    rest += std::ssize(leading);
  ids.insert(ids.erase(ids.begin(), rest), leading.begin(), leading.end());
  return ids;
}

std::string Tokenizer::spell(std::span<const int32_t> ids) const {
  const std::unique_ptr<TextStream> pieces = stream({});
  std::string text;
  for (const int32_t id : ids)
    text.append(pieces->push(id)).append(specialText(id));
  return text + pieces->finish();
}

Result<std::unique_ptr<Tokenizer>> parseTokenizer(std::string_view json) {
  return tokenizer::build(json, {});
}

Result<std::unique_ptr<Tokenizer>> loadTokenizer(const TextSource &source) {
  const std::filesystem::path &folder = source.tokenizerFolder();
  const std::filesystem::path path = folder / "tokenizer.json";
  std::error_code ignored;
  for (const char *older : {"tokenizer.model", "vocab.json"})
    if (!exists(path, ignored) && exists(folder / older, ignored))
      return fail("{} has {} but no tokenizer.json; load the tokenizer with transformers and call "
                  "save_pretrained to write one",
                  folder.string(), older);
  LLMC_ASSIGN(const std::string json, readFile(path, kMaxJsonFileBytes));
  LLMC_ASSIGN(const tokenizer::TokenizerConfig config, tokenizer::readTokenizerConfig(source));
  return tokenizer::build(json, config).within(path.string());
}

} // namespace llmc
