// Finds the tensors that make up each quantized module of a safetensors checkpoint.
#pragma once

#include "runtime/checkpoint/StoredTensor.h"

namespace llmc {

/// Puts one tensor, under its float name, in place of those of each module that the scheme in
/// `folder`'s config.json packs. Scales of activations are dropped. `tensors` stays sorted by name.
Status joinPackedModules(const std::filesystem::path &folder, std::vector<StoredTensor> &tensors);

} // namespace llmc
