// A GGUF file's tokenizer, chat template and end tokens, as Hugging Face's files would hold them.
#pragma once

#include "runtime/base/Json.h"

#include <map>

namespace llmc {

/// By file name. A tokenizer of an unknown kind is written so that reading it fails with that
/// kind's name, as the model still runs on token ids.
Result<std::map<std::string, Json>> textFilesOfGguf(const Json &metadata);

} // namespace llmc
