// Gives a GGUF file's tensors back the layout that they had before conversion.
#pragma once

#include "models/gguf/GgufTensors.h"
#include "runtime/checkpoint/StoredTensor.h"

namespace llmc {

/// `sources` are the tensors that `recipe` names. Codes stay codes. Reads nothing yet.
Result<StoredTensor> restoreTensor(const models::GgufRecipe &recipe,
                                   std::vector<StoredTensor> sources);

} // namespace llmc
