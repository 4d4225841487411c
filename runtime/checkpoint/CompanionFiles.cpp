#include "runtime/checkpoint/CompanionFiles.h"

#include "runtime/base/Files.h"
#include "runtime/base/FormatJson.h"
#include "runtime/checkpoint/ModelIdentity.h"

namespace llmc {
namespace fs = std::filesystem;
namespace {

constexpr char kGenerationFile[] = "generation_config.json";
constexpr char kTokenizerOriginFile[] = "tokenizer_origin.json";
constexpr std::string_view kCompanions[] = {kConfigFile,
                                            kGenerationFile,
                                            "tokenizer.json",
                                            "tokenizer_config.json",
                                            kTokenizerOriginFile,
                                            "special_tokens_map.json",
                                            "added_tokens.json",
                                            "chat_template.jinja",
                                            "additional_chat_templates/default.jinja",
                                            "additional_chat_templates/tool_use.jinja",
                                            "chat_template.json",
                                            "tokenizer.model",
                                            "vocab.json",
                                            "merges.txt"};

const char *torchSpelling(DataType type) {
  if (type == DataType::F32)
    return "float32";
  return type == DataType::BF16 ? "bfloat16" : "float16";
}

Result<std::string> editConfig(const std::string &text, const ConfigChanges &changes) {
  LLMC_ASSIGN(const Json original, parseJson(text));
  if (!original.is_object())
    return fail("expected a JSON object");
  Json config = original;
  const auto edit = [&](Json &part) {
    part.erase("quantization_config"); // llmc saves only floats.
    if (changes.untie)
      part["tie_word_embeddings"] = false;
    // transformers 4 has the longer spelling. With neither, readers go by the weights.
    for (const char *key : {"dtype", "torch_dtype"})
      if (changes.type && part.contains(key))
        part[key] = torchSpelling(*changes.type);
  };
  edit(config);
  if (config.value("text_config", Json()).is_object())
    edit(config["text_config"]);
  const std::string edited = formatJson(config, 2);
  return edited == formatJson(original, 2) ? text : edited + "\n";
}

/// The text of the config that describes `model`, or nothing.
Result<std::string> chooseConfig(const ModelDescription &model, const fs::path &from) {
  // The folder's may have been edited since the weights were read, or the weights may be random.
  if (std::error_code ignored; !from.empty() && fs::exists(from / kConfigFile, ignored) &&
                               checkConfigIn(from, model.config).ok())
    return readFile(from / kConfigFile, kMaxJsonFileBytes);
  if (model.config.empty())
    return std::string();
  LLMC_ASSIGN(const Json config, parseJson(model.config));
  return formatJson(config, 2) + "\n";
}

bool steersGeneration(std::string_view key) {
  constexpr std::string_view kParts[] = {"token",       "_length", "penalty", "beam",    "sample",
                                         "temperature", "top_",    "min_p",   "typical", "ngram",
                                         "words",       "cutoff",  "stop",    "sequence"};
  return std::ranges::any_of(
      kParts, [&](std::string_view part) { return key.find(part) != std::string_view::npos; });
}

/// What generation took from a config that is not saved goes into the generation config.
Status keepGenerationOptions(const Json &config, const fs::path &to) {
  LLMC_ASSIGN(Json options, readOptionalJsonObject(to / kGenerationFile));
  std::error_code ignored;
  const bool hasOwn = fs::exists(to / kGenerationFile, ignored);
  bool changed = false;
  for (const auto &[key, value] : config.items())
    if ((hasOwn ? key == "eos_token_id" : steersGeneration(key)) && !value.is_null() &&
        options[key].empty()) {
      options[key] = value;
      changed = true;
    }
  return changed ? writeFileAtomically(to / kGenerationFile, formatJson(options, 2) + "\n")
                 : Status();
}

/// The keys of a config that is not saved by which the tokenizer's class is chosen.
Status keepTokenizerOrigin(const Json &config, const fs::path &to) {
  Json origin = Json::object();
  for (const char *key : {"model_type", "tokenizer_class", "transformers_version"})
    if (config.contains(key))
      origin[key] = config[key];
  return writeFileAtomically(to / kTokenizerOriginFile, formatJson(origin, 2) + "\n");
}

} // namespace

Status writeCompanionFiles(const ModelDescription &model, const fs::path &from, const fs::path &to,
                           const ConfigChanges &changes) {
  for (const std::string_view name : kCompanions) {
    if (std::error_code ignored;
        name == kConfigFile || from.empty() || !fs::exists(from / name, ignored))
      continue;
    LLMC_ASSIGN(const std::string contents, readFile(from / name, kMaxJsonFileBytes));
    std::error_code shownByTheWrite;
    fs::create_directory((to / name).parent_path(), shownByTheWrite);
    LLMC_TRY(writeFileAtomically(to / name, contents));
  }

  const std::string origin = from / kConfigFile;
  LLMC_ASSIGN(const std::string config, chooseConfig(model, from).within(origin));
  if (!model.module.empty())
    LLMC_TRY(writeFileAtomically(to / kModuleFile, model.module));
  if (config.empty())
    return {};
  if (!model.module.empty()) {
    LLMC_ASSIGN(const Json unsaved, parseJson(config).within(origin));
    LLMC_TRY(keepGenerationOptions(unsaved, to));
    return keepTokenizerOrigin(unsaved, to);
  }
  LLMC_ASSIGN(const std::string edited, editConfig(config, changes).within(origin));
  return writeFileAtomically(to / kConfigFile, edited);
}

bool isCompanionFile(std::string_view name) {
  return std::ranges::any_of(
      kCompanions, [&](std::string_view path) { return path.substr(0, path.find('/')) == name; });
}

} // namespace llmc
