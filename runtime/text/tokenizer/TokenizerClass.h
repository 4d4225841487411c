// Which class of transformers loads a tokenizer, and what that class changes in tokenizer.json.
#pragma once

#include "runtime/text/tokenizer/TokenizerConfig.h"

namespace llmc::tokenizer {

/// From tokenizer_config.json and config.json. Refuses a class that may build other steps.
Status chooseClass(Section settings, Section model, const std::filesystem::path &tokenizerFolder,
                   TokenizerConfig &config);

/// The named tokens that a class has unless the settings say otherwise.
std::vector<std::pair<const char *, const char *>> defaultTokensOf(TokenizerClass kind);

/// Puts the class's steps in place of those in `file`, which is tokenizer.json.
void applyClass(const TokenizerConfig &config, size_t vocabularySize, Json &file);

} // namespace llmc::tokenizer
