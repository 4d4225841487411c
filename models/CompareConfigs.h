// Whether two config.json files describe one model.
#pragma once

#include "runtime/base/Status.h"

namespace llmc::models {

/// Fails, with the keys at fault, if the config `other` asks for other maths than `original` does.
/// Spellings, defaults, the type, token ids and the limit on positions may differ. If llmc cannot
/// import `original`, the keys that both have must agree.
Status checkSameMaths(std::string_view original, std::string_view other);

} // namespace llmc::models
