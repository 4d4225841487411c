// Where a model's tokenizer and chat template come from.
#pragma once

#include "runtime/base/Status.h"

#include <filesystem>

namespace llmc {

inline constexpr uint64_t kMaxTemplateBytes = 1 << 20;

/// What an adapter's folder holds goes before the checkpoint's: the adapter was trained with it.
struct TextSource {
  std::filesystem::path checkpoint; ///< Either folder may be empty.
  std::filesystem::path adapter;
  std::optional<std::string> chatTemplate; ///< Replaces the folders' templates.

  /// The one with tokenizer.json.
  const std::filesystem::path &tokenizerFolder() const;
  /// The one with tokenizer_config.json and its older companions.
  const std::filesystem::path &settingsFolder() const;
};

/// Reads and checks `templateFile`, unless that is empty. The folders become absolute, as they may
/// be read after the program has changed its own.
Result<TextSource> openTextSource(const std::filesystem::path &checkpoint,
                                  const std::filesystem::path &adapter,
                                  const std::filesystem::path &templateFile);

/// For two sources with one checkpoint and one `chatTemplate`.
bool readsSameFiles(const TextSource &first, const TextSource &second);

/// The named templates that transformers picks from without being told a name.
struct TemplateTexts {
  std::optional<std::string> standard, toolUse;
  std::string origin; ///< For messages. May be empty.
};

Result<TemplateTexts> readTemplateTexts(const TextSource &source);

/// Writes into `folder`, over any copies of the checkpoint's files, what `source` uses in their
/// place.
Status writeOwnTextFiles(const TextSource &source, const std::filesystem::path &folder);

} // namespace llmc
