// A model in GGUF files, shown as the Hugging Face checkpoint that it was converted from.
#pragma once

#include "runtime/checkpoint/StoredTensor.h"

namespace llmc {

struct GgufModel {
  std::vector<std::unique_ptr<TensorFile>> files;
  std::vector<StoredTensor> tensors; ///< Sorted by name.
  /// Has the config and the tokenizer that the metadata describes. It is in the cache, or else it
  /// lasts as long as the process.
  std::filesystem::path folder;
};

/// `path` if it is a GGUF file, or the one model of a folder that has no safetensors. Empty if it
/// is neither.
Result<std::filesystem::path> findGguf(const std::filesystem::path &path);

/// Where the config and the tokenizer of some weights are, whether a folder or a file names them.
std::filesystem::path companionFolderOf(const std::filesystem::path &weights);

/// `path` may be any part of a split set. Reads no weights.
Result<GgufModel> openGgufModel(const std::filesystem::path &path);

} // namespace llmc
