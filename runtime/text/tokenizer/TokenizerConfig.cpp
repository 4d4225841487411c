#include "runtime/text/tokenizer/TokenizerConfig.h"

#include "runtime/base/Files.h"
#include "runtime/text/Unicode.h"
#include "runtime/text/tokenizer/TokenizerClass.h"
#include "runtime/text/tokenizer/TokenizerFile.h"

#include <charconv>
#include <set>

namespace llmc::tokenizer {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxAddedTokenBytes = 4096;
constexpr char kDecoderKey[] = "added_tokens_decoder";
constexpr char kExtraKey[] = "extra_special_tokens";
constexpr char kOlderExtraKey[] = "additional_special_tokens";
constexpr std::string_view kStandardNames[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                               "pad_token", "cls_token", "mask_token"};

/// New tokens get their ids in written order.
Result<OrderedJson> readOrderedObject(const fs::path &path) {
  if (std::error_code ignored; !exists(symlink_status(path, ignored)))
    return OrderedJson::object();
  LLMC_ASSIGN(const std::string text, readFile(path, kMaxJsonFileBytes));
  LLMC_ASSIGN(OrderedJson object, parseOrderedJson(text).within(path.string()));
  if (!object.is_object())
    return fail("{}: expected a JSON object", path.string());
  return object;
}

/// A string, or an object with "content".
Result<AddedToken> readSpecialToken(const OrderedJson &given) {
  const Json entry = given.is_string() ? Json{{"content", given.get<std::string>()}} : Json(given);
  LLMC_ASSIGN(AddedToken token, readAddedToken(Section(entry), /*special=*/true));
  token.special = true;
  return token;
}

/// special_tokens_map.json has the last word, but for its lists.
void layOver(OrderedJson &settings, const OrderedJson &tokenMap) {
  for (const auto &[key, value] : tokenMap.items()) {
    if (key == kExtraKey && value.is_array() && settings[key].is_array())
      settings[key].insert(settings[key].end(), value.begin(), value.end());
    else
      settings[key] = value;
  }
}

Status readSpecialTokens(OrderedJson &settings, TokenizerConfig &config) {
  OrderedJson named = OrderedJson::object();
  for (const std::string_view name : kStandardNames)
    named[std::string(name)] = nullptr;
  for (const auto &[name, content] : defaultTokensOf(config.kind))
    named[name] = content;
  for (const auto &[key, value] : settings.items())
    if (named.contains(key) ||
        (key.ends_with("_token") && (value.is_string() || value.contains("content"))))
      named[key] = value;
  if (settings[kExtraKey].is_object())
    named.update(settings[kExtraKey]);
  for (const auto &[name, value] : named.items()) {
    if (!value.is_null()) {
      LLMC_ASSIGN(AddedToken token, readSpecialToken(value).within(excerpt(name)));
      config.namedTokens.emplace_back(name, std::move(token));
    }
  }

  const char *key = settings[kExtraKey].is_array() ? kExtraKey : kOlderExtraKey;
  for (const OrderedJson &value : settings[key]) {
    LLMC_ASSIGN(config.extraTokens.emplace_back(), readSpecialToken(value).within(key));
  }
  return {};
}

Status readDecoder(const Json &decoder, TokenizerConfig &config) {
  if (!decoder.is_object())
    return fail("expected an object, found {}", jsonExcerpt(decoder));
  for (const auto &[key, entry] : decoder.items()) {
    int64_t id = 0;
    const char *end = key.data() + key.size();
    if (const auto read = std::from_chars(key.data(), end, id);
        read.ec != std::errc() || read.ptr != end)
      return fail("{} is no id", excerpt(key));
    LLMC_ASSIGN(config.addedTokens[id], readAddedToken(Section(entry)).within(key));
  }
  return {};
}

/// `listed` are the extra tokens that count as special here.
Status readAddedTokensFile(const fs::path &path, const OrderedJson &listed,
                           TokenizerConfig &config) {
  LLMC_ASSIGN(const Json ids, readOptionalJsonObject(path));
  std::set<std::string> special;
  for (const auto &[name, token] : config.namedTokens)
    if (std::ranges::count(kStandardNames, name) > 0)
      special.insert(token.content);
  for (const OrderedJson &value : listed)
    if (const Result<AddedToken> token = readSpecialToken(value); token.ok())
      special.insert(token->content);
  for (const auto &[content, given] : ids.items()) {
    LLMC_ASSIGN(const int32_t id, readTokenId(given).within(path.string()));
    const Json entry{{"content", content}, {"special", special.contains(content)}};
    LLMC_ASSIGN(config.addedTokens[id], readAddedToken(Section(entry)).within(path.string()));
  }
  return {};
}

/// "add_bos_token" and "add_eos_token" are not read: beside a tokenizer.json, transformers goes by
/// its post-processor.
Status readFlags(Section settings, TokenizerConfig &config) {
  if (settings["add_prefix_space"].present()) {
    LLMC_ASSIGN(config.addPrefixSpace, settings.flag("add_prefix_space", false));
  }
  LLMC_ASSIGN(config.legacy, settings.flag("legacy", false));
  LLMC_ASSIGN(config.splitSpecialTokens, settings.flag("split_special_tokens", false));
  LLMC_ASSIGN(config.sanitizesControlTokens, settings.flag("sanitize_control_tokens", false));
  constexpr char kForcedCleanUp[] =
      "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
  if (settings["clean_up_tokenization_spaces"].json() == true &&
      settings[kForcedCleanUp].json() == true)
    return fail("{} is not supported", kForcedCleanUp);
  return {};
}

} // namespace

const AddedToken *TokenizerConfig::named(std::string_view name) const {
  for (const auto &[key, token] : namedTokens)
    if (key == name)
      return &token;
  return nullptr;
}

Result<TokenizerConfig> readTokenizerConfig(const TextSource &source) {
  const fs::path &folder = source.settingsFolder();
  TokenizerConfig config;
  if (folder.empty())
    return config;
  config.origin = (folder / "tokenizer_config.json").string();
  LLMC_ASSIGN(OrderedJson settings, readOrderedObject(config.origin));
  LLMC_ASSIGN(Json model, readOptionalJsonObject(folder / "config.json"));
  if (model.empty()) { // A model that no config describes is saved with these keys of its base's.
    LLMC_ASSIGN(model, readOptionalJsonObject(folder / "tokenizer_origin.json"));
  }
  const Json unordered(settings);
  LLMC_TRY(chooseClass(Section(unordered), Section(model), source.tokenizerFolder(), config)
               .within(config.origin));
  LLMC_TRY(readFlags(Section(unordered), config).within(config.origin));

  if (settings.contains(kOlderExtraKey) && settings[kExtraKey].empty())
    settings[kExtraKey] = OrderedJson(std::exchange(settings[kOlderExtraKey], nullptr));
  const bool hasDecoder = settings.contains(kDecoderKey);
  config.listsAllTokens = hasDecoder && folder == source.tokenizerFolder();
  if (!hasDecoder) {
    LLMC_ASSIGN(const OrderedJson tokenMap, readOrderedObject(folder / "special_tokens_map.json"));
    layOver(settings, tokenMap);
  }
  LLMC_TRY(readSpecialTokens(settings, config).within(config.origin));
  if (hasDecoder)
    LLMC_TRY(readDecoder(unordered[kDecoderKey], config).within(kDecoderKey).within(config.origin));
  else
    LLMC_TRY(readAddedTokensFile(folder / "added_tokens.json", settings[kExtraKey], config));
  return config;
}

Result<AddedToken> readAddedToken(Section entry, bool special) {
  AddedToken token;
  LLMC_ASSIGN(token.content, entry.text("content"));
  if (token.content.size() > kMaxAddedTokenBytes)
    return fail("{} has {} bytes; the limit is {}", excerpt(token.content), token.content.size(),
                kMaxAddedTokenBytes);
  LLMC_ASSIGN(token.singleWord, entry.flag("single_word", false));
  LLMC_ASSIGN(token.stripLeft, entry.flag("lstrip", false));
  LLMC_ASSIGN(token.stripRight, entry.flag("rstrip", false));
  LLMC_ASSIGN(token.special, entry.flag("special", special));
  LLMC_ASSIGN(token.normalized, entry.flag("normalized", !token.special));
  return token;
}

} // namespace llmc::tokenizer
