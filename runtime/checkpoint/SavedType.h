// The float type in which a quantized checkpoint's tensors are saved.
#pragma once

#include "runtime/checkpoint/Checkpoint.h"

namespace llmc {

/// Also if it has no CodedMatrix, and reads only as floats.
inline bool isStoredAsCodes(const StoredTensor &tensor) {
  return tensor.type && tensor.typeName != "F32" && tensor.typeName != "F16" &&
         tensor.typeName != "BF16";
}

/// That of the largest 16-bit tensor, which the model most likely had throughout, or else bf16.
inline DataType dequantizedType(const Checkpoint &checkpoint) {
  const StoredTensor *largest = nullptr;
  for (const StoredTensor &tensor : checkpoint.tensors())
    if (tensor.type && tensor.type != DataType::F32 && (!largest || tensor.bytes > largest->bytes))
      largest = &tensor;
  return largest ? *largest->type : DataType::BF16;
}

} // namespace llmc
