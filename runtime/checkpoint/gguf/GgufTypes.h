// The types of a GGUF file's tensors, and the layouts of their blocks.
#pragma once

#include "runtime/checkpoint/codes/CodedMatrix.h"

namespace llmc {

struct GgufType {
  uint32_t id;
  std::string_view name;
  Encoding encoding;
  int64_t blockBytes; ///< For one group of the encoding, or for one float.
  void (*unpack)(const uint8_t *block, uint8_t *codes, RunScale *runs) = nullptr;

  int64_t blockValues() const { return encoding.isGrouped() ? encoding.grouping.columns : 1; }
};

/// Refuses by name a type that llmc does not read.
Result<const GgufType *> findGgufType(uint32_t id);

/// The matrix whose blocks lie in `file` from `offset` on, row by row. Borrows `file`.
std::shared_ptr<const CodedMatrix> makeBlockMatrix(const GgufType &type, const TensorFile &file,
                                                   int64_t offset, int64_t rows, int64_t columns);

} // namespace llmc
