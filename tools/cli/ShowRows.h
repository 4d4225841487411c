// `llmc train --show-rows`: rows as the model will see them, and which tokens are learnt.
#pragma once

#include "runtime/train/Dataset.h"

namespace llmc {

/// Prints the first `count`. Where `text` has no tokenizer, it shows ids.
void printRows(const Dataset &dataset, int64_t count, const TextSource &text, bool json);

} // namespace llmc
