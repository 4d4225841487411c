// One .safetensors file: an 8-byte length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include "kernels/abi/DataType.h"
#include "runtime/base/Status.h"

#include <filesystem>
#include <memory>
#include <vector>

namespace llmc {

inline constexpr int64_t kMaxSafetensorsHeaderBytes = 32 << 20;
inline constexpr size_t kMaxTensorRank = 8;

class SafetensorsFile;

struct StoredTensor {
  std::string name;
  std::vector<int64_t> shape;
  std::string typeName;         ///< As the file spells it, such as "BF16".
  std::optional<DataType> type; ///< Set for F32, F16 and BF16 alone.
  const SafetensorsFile *file = nullptr;
  int64_t offset = 0; ///< From the start of the file, with no alignment promised.
  int64_t bytes = 0;

  /// Reads `count` bytes from `first` bytes into the tensor. Thread-safe.
  Status read(int64_t first, int64_t count, void *destination) const;
  /// The whole of a small float tensor.
  Result<std::vector<float>> readFloats() const;
};

/// Such as "[256, 1024]".
std::string describeShape(const std::vector<int64_t> &shape);

class SafetensorsFile {
public:
  /// Reads the header alone, and checks it against the file's size. Says what a file of another
  /// kind is: a Git LFS pointer, a PyTorch pickle, GGUF.
  static Result<std::unique_ptr<SafetensorsFile>> open(const std::filesystem::path &path);
  SafetensorsFile(const SafetensorsFile &) = delete;
  SafetensorsFile &operator=(const SafetensorsFile &) = delete;
  ~SafetensorsFile();

  const std::filesystem::path &path() const { return path_; }
  /// Sorted by name.
  const std::vector<StoredTensor> &tensors() const { return tensors_; }
  Status read(int64_t offset, int64_t count, void *destination) const;

private:
  SafetensorsFile(std::filesystem::path path, int descriptor)
      : path_(std::move(path)), descriptor_(descriptor) {}
  Status readHeader();

  std::filesystem::path path_;
  int descriptor_;
  std::vector<StoredTensor> tensors_;
};

} // namespace llmc
