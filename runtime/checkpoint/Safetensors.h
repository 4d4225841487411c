// One .safetensors file: an 8-byte length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include "runtime/checkpoint/StoredTensor.h"

namespace llmc {

inline constexpr int64_t kMaxSafetensorsHeaderBytes = 32 << 20;

class SafetensorsFile final : public TensorFile {
public:
  /// Reads the header alone, and checks it against the file's size. Says what a file of another
  /// kind is: a Git LFS pointer, a PyTorch pickle, GGUF.
  static Result<std::unique_ptr<SafetensorsFile>> open(const std::filesystem::path &path);

private:
  SafetensorsFile() = default;
  Status readHeader(int64_t fileBytes);
};

} // namespace llmc
