// The tensors of a saved model, in one file or in shards.
#pragma once

#include "runtime/checkpoint/Safetensors.h"

#include <map>

namespace llmc {

/// `name` with `optionalPrefix` taken off, or else put on.
std::string otherSpelling(std::string_view name, std::string_view optionalPrefix);

/// Consecutive bytes of a stored tensor that a model takes for one weight.
struct TensorPart {
  std::string name;
  StoredTensor tensor; ///< Its own name is for messages.
};

/// Each expert's matrices, in stored order, if `tensor` fuses them. Otherwise `tensor` itself.
std::vector<TensorPart> partsOf(const StoredTensor &tensor);

class Checkpoint {
public:
  /// `path` is a Hugging Face folder, a .safetensors or GGUF file, or a shard index. Reads no
  /// weights. A checkpoint in another format or scheme is refused with what to do about it.
  static Result<Checkpoint> open(const std::filesystem::path &path);

  /// Whether `folder` holds weights in any format, readable or not, rather than a config alone.
  static bool isIn(const std::filesystem::path &folder);

  /// The folder that holds the files, where the config and tokenizer lie too.
  const std::filesystem::path &folder() const { return folder_; }
  /// Sorted by name. With an index, only what it lists, each from the shard that it names.
  const std::vector<StoredTensor> &tensors() const { return tensors_; }
  /// Null if there is no tensor of exactly this name.
  const StoredTensor *find(std::string_view name) const;
  /// Also tries the otherSpelling() of `name`, and the other ways to store experts. So the result
  /// may be one of the partsOf() a tensor.
  const StoredTensor *find(std::string_view name, std::string_view optionalPrefix) const;

private:
  Status addFile(const std::filesystem::path &path);
  Status addShards(const std::filesystem::path &indexPath);
  Status addOtherSpellings();

  std::filesystem::path folder_;
  std::vector<std::unique_ptr<TensorFile>> files_;
  std::vector<StoredTensor> tensors_;
  /// By their unified names, the parts that are stored under another.
  std::map<std::string, StoredTensor> respelled_;
};

} // namespace llmc
