// Merges the added tokens of tokenizer.json with those of the files beside it.
#pragma once

#include "runtime/text/tokenizer/TokenizerConfig.h"
#include "runtime/text/tokenizer/Vocabulary.h"

namespace llmc::tokenizer {

/// Each token comes once, with the id that transformers gives it.
Result<std::vector<AddedToken>> gatherAddedTokens(Section file, const TokenizerConfig &config,
                                                  const Vocabulary &vocabulary);

} // namespace llmc::tokenizer
