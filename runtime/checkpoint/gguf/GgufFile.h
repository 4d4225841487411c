// One .gguf file, with its tensors as llama.cpp names and arranges them.
#pragma once

#include "runtime/checkpoint/gguf/GgufHeader.h"

namespace llmc {

class GgufFile final : public TensorFile {
public:
  /// Reads the header alone, and hands it over if `header` is given.
  static Result<std::unique_ptr<GgufFile>> open(const std::filesystem::path &path,
                                                GgufHeader *header = nullptr);

private:
  GgufFile() = default;
};

} // namespace llmc
