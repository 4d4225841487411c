// Writes a .safetensors file from front to back, so that no tensor need be in memory as a whole.
#pragma once

#include "runtime/checkpoint/Safetensors.h"

#include <cstdio>

namespace llmc {

struct TensorDeclaration {
  std::string name;
  std::vector<int64_t> shape;
  DataType type = DataType::F32; ///< A float type.

  int64_t elements() const;
};

class SafetensorsWriter {
public:
  /// Writes the header. The values follow in the order of `tensors`. A file that the disk has no
  /// room for is refused here.
  static Result<std::unique_ptr<SafetensorsWriter>> create(const std::filesystem::path &path,
                                                           std::vector<TensorDeclaration> tensors);
  SafetensorsWriter(const SafetensorsWriter &) = delete;
  SafetensorsWriter &operator=(const SafetensorsWriter &) = delete;
  /// Removes a file that was not finished.
  ~SafetensorsWriter();

  /// Takes the next `count` values, and rounds each to the type of the tensor that it falls in.
  Status append(const float *values, int64_t count);
  /// Flushes the file to the disk, once every value has been appended.
  Status finish();

private:
  SafetensorsWriter(std::filesystem::path path, FILE *file, std::vector<TensorDeclaration> tensors)
      : path_(std::move(path)), file_(file), tensors_(std::move(tensors)) {}
  Status write(const void *bytes, int64_t count);
  Status failure() const;

  std::filesystem::path path_;
  FILE *file_;
  std::vector<TensorDeclaration> tensors_;
  size_t current_ = 0;  ///< The tensor that the next value belongs to,
  int64_t written_ = 0; ///< and how many of its values came before.
  std::vector<std::byte> rounded_;
};

} // namespace llmc
