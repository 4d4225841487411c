#include "runtime/text/TextSource.h"

#include "runtime/base/Files.h"
#include "runtime/base/Json.h"
#include "runtime/text/ChatTemplate.h"

namespace llmc {
namespace {

namespace fs = std::filesystem;

constexpr char kTokenizerFile[] = "tokenizer.json";
constexpr char kConfigFile[] = "tokenizer_config.json";
constexpr char kTemplateFile[] = "chat_template.jinja";
constexpr char kNamedDefaultFile[] = "additional_chat_templates/default.jinja";
constexpr char kToolUseFile[] = "additional_chat_templates/tool_use.jinja";

/// A broken link counts, so that reading it is an error.
bool holds(const fs::path &folder, const char *name) {
  std::error_code ignored;
  return !folder.empty() && exists(symlink_status(folder / name, ignored));
}

/// "chat_template" is a string, or a list of {"name", "template"}.
Result<TemplateTexts> readConfigTemplates(const fs::path &path) {
  LLMC_ASSIGN(Json config, readOptionalJsonObject(path));
  const Json &given = config["chat_template"];
  TemplateTexts texts{.origin = path.string()};
  if (given.is_string())
    texts.standard = given.get<std::string>();
  if (!given.is_array())
    return texts;
  for (const Json &entry : given) {
    if (!entry.contains("name") || !entry.contains("template") || !entry["template"].is_string())
      return fail(R"({}: chat_template: expected {{"name": ..., "template": ...}}, found {})",
                  path.string(), jsonExcerpt(entry));
    if (entry["name"] == "default")
      texts.standard = entry["template"].get<std::string>();
    if (entry["name"] == "tool_use")
      texts.toolUse = entry["template"].get<std::string>();
  }
  return texts;
}

/// Any template file replaces all that the config holds.
Result<TemplateTexts> readFolderTemplates(const fs::path &folder) {
  TemplateTexts texts;
  if (folder.empty())
    return texts;
  for (const auto &[name, text] :
       {std::pair<const char *, std::optional<std::string> *>{kToolUseFile, &texts.toolUse},
        {kTemplateFile, &texts.standard},
        {kNamedDefaultFile, &texts.standard}}) {
    if (holds(folder, name)) {
      texts.origin = (folder / name).string();
      LLMC_ASSIGN(*text, readFile(folder / name, kMaxTemplateBytes));
    }
  }
  if (texts.origin.empty())
    return readConfigTemplates(folder / kConfigFile);
  return texts;
}

Status writeOrRemove(const fs::path &path, const std::optional<std::string> &contents) {
  std::error_code error;
  if (contents) {
    create_directories(path.parent_path(), error); // If it fails, so does the write.
    return writeFileAtomically(path, *contents);
  }
  fs::remove(path, error);
  return error ? fail("cannot remove {}: {}", path.string(), error.message()) : Status();
}

Status mirror(const fs::path &from, std::initializer_list<const char *> names, const fs::path &to) {
  for (const char *name : names) {
    std::optional<std::string> contents;
    if (holds(from, name)) {
      LLMC_ASSIGN(contents, readFile(from / name, kMaxJsonFileBytes));
    }
    LLMC_TRY(writeOrRemove(to / name, contents));
  }
  return {};
}

fs::path absoluteIfAny(const fs::path &folder) {
  std::error_code failed;
  fs::path whole = fs::absolute(folder, failed);
  return failed ? folder : whole;
}

} // namespace

const fs::path &TextSource::tokenizerFolder() const {
  return holds(adapter, kTokenizerFile) ? adapter : checkpoint;
}

const fs::path &TextSource::settingsFolder() const {
  return holds(adapter, kConfigFile) ? adapter : checkpoint;
}

Result<TextSource> openTextSource(const fs::path &checkpoint, const fs::path &adapter,
                                  const fs::path &templateFile) {
  TextSource source{absoluteIfAny(checkpoint), absoluteIfAny(adapter)};
  if (!templateFile.empty()) {
    LLMC_ASSIGN(std::string text, readFile(templateFile, kMaxTemplateBytes));
    LLMC_TRY(parseChatTemplate(text, Json::object()).status().within(templateFile.string()));
    source.chatTemplate = std::move(text);
  }
  return source;
}

Result<TemplateTexts> readTemplateTexts(const TextSource &source) {
  if (source.chatTemplate)
    return TemplateTexts{.standard = source.chatTemplate};
  LLMC_ASSIGN(TemplateTexts own, readFolderTemplates(source.adapter));
  if (own.standard || own.toolUse)
    return own;
  return readFolderTemplates(source.checkpoint);
}

bool readsSameFiles(const TextSource &first, const TextSource &second) {
  const Result<TemplateTexts> ours = readTemplateTexts(first), theirs = readTemplateTexts(second);
  return first.tokenizerFolder() == second.tokenizerFolder() &&
         first.settingsFolder() == second.settingsFolder() && ours.ok() && theirs.ok() &&
         ours->standard == theirs->standard && ours->toolUse == theirs->toolUse;
}

Status writeOwnTextFiles(const TextSource &source, const fs::path &folder) {
  if (holds(source.adapter, kTokenizerFile))
    LLMC_TRY(mirror(source.adapter, {kTokenizerFile, "tokenizer.model", "vocab.json", "merges.txt"},
                    folder));
  const bool ownsSettings = holds(source.adapter, kConfigFile);
  if (ownsSettings)
    LLMC_TRY(mirror(source.adapter, {kConfigFile, "special_tokens_map.json", "added_tokens.json"},
                    folder));

  LLMC_ASSIGN(const TemplateTexts own, readFolderTemplates(source.adapter));
  // The config that was just replaced may have held the checkpoint's template.
  if (!ownsSettings && !source.chatTemplate && !own.standard && !own.toolUse)
    return {};
  LLMC_ASSIGN(const TemplateTexts texts, readTemplateTexts(source));
  LLMC_TRY(writeOrRemove(folder / kTemplateFile, texts.standard));
  return writeOrRemove(folder / kToolUseFile, texts.toolUse);
}

} // namespace llmc
