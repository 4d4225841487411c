// Quantized checkpoints in safetensors, whose config names their scheme.
#pragma once

#include "kernels/abi/Encoding.h"
#include "models/Quantization.h"
#include "runtime/checkpoint/schemes/ModulePatterns.h"

namespace llmc {

/// What a config alone says of how its tensors are stored.
class ExpectedEncodings {
public:
  /// `config` may be empty.
  explicit ExpectedEncodings(std::string_view config);
  /// Of the matrix `tensor`, which has `columns` inputs. Nothing if it is stored as floats.
  std::optional<Encoding> of(std::string_view tensor, int64_t columns) const;

private:
  models::Quantization scheme_;
  ModulePatterns skipped_, targets_;
};

} // namespace llmc
