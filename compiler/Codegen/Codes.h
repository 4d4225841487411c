// Scalar code between numbers and the codes of kernels/abi/Encoding.h.
#pragma once

#include "compiler/Codegen/Indices.h"
#include "kernels/abi/Encoding.h"

namespace llmc {

struct EncodedMatrix {
  mlir::Value pointer;
  Encoding encoding;
  int64_t rows, columns;
};

/// The f32 at `row` and `column`.
mlir::Value emitDecoding(mlir::ImplicitLocOpBuilder &builder, const EncodedMatrix &matrix,
                         mlir::Value row, mlir::Value column);

/// The i8 code of `value`, and as an i16 the bf16 scale of a head whose largest magnitude is
/// `peak`.
std::pair<mlir::Value, mlir::Value> emitCacheEncoding(mlir::ImplicitLocOpBuilder &builder,
                                                      DataType type, mlir::Value value,
                                                      mlir::Value peak);

} // namespace llmc
