#include "runtime/weights/CompanionFiles.h"

#include "runtime/base/Files.h"
#include "runtime/base/Json.h"

namespace llmc {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kCompanions[] = {kConfigFile,
                                            "generation_config.json",
                                            "tokenizer.json",
                                            "tokenizer_config.json",
                                            "special_tokens_map.json",
                                            "added_tokens.json",
                                            "chat_template.jinja",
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
  if (changes.untie)
    config["tie_word_embeddings"] = false;
  // transformers 4 has the longer spelling. With neither, readers go by the weights.
  for (const char *key : {"dtype", "torch_dtype"})
    if (changes.type && config.contains(key))
      config[key] = torchSpelling(*changes.type);
  return config == original ? text : config.dump(2) + "\n";
}

} // namespace

Status copyCompanionFiles(const fs::path &from, const fs::path &to, const ConfigChanges &changes) {
  for (const std::string_view name : kCompanions) {
    const fs::path path = from / name;
    if (std::error_code ignored; !fs::exists(path, ignored))
      continue;
    LLMC_ASSIGN(std::string contents, readFile(path, kMaxJsonFileBytes));
    if (name == kConfigFile) {
      LLMC_ASSIGN(contents, editConfig(contents, changes).within(path.string()));
    }
    LLMC_TRY(writeFileAtomically(to / name, contents));
  }
  return {};
}

Status writeConfig(const std::string &json, const fs::path &to, const ConfigChanges &changes) {
  constexpr char kOrigin[] = "the artifact's config";
  LLMC_ASSIGN(const Json config, parseJson(json).within(kOrigin));
  LLMC_ASSIGN(const std::string text, editConfig(config.dump(2) + "\n", changes).within(kOrigin));
  return writeFileAtomically(to / kConfigFile, text);
}

bool isCompanionFile(std::string_view name) { return std::ranges::count(kCompanions, name) > 0; }

} // namespace llmc
