// A quantized matrix of a checkpoint. Each file format derives its own.
#pragma once

#include "runtime/checkpoint/StoredTensor.h"
#include "runtime/checkpoint/codes/Codes.h"

namespace llmc {

/// Its groups run along the rows. The matrices of a stack count as one, as in WeightPiece.
class CodedMatrix {
public:
  virtual ~CodedMatrix() = default;
  /// Resizes `codes` to `part`, whose columns are whole blocks of kBlockCodes, and fills it.
  /// Thread-safe. Its errors name the file.
  virtual Status read(const Rectangle &part, Codes &codes) const = 0;

  Encoding encoding; ///< In groups, and sound.
  int64_t rows = 0, columns = 0;
  /// Empty, unless the file scatters a group's columns. read() then gives them sorted by group, and
  /// this is the tensor's column that comes to each place.
  std::vector<int32_t> order;
};

/// Dequantizes any rectangle, in the tensor's own order of columns, into dense `values`.
Status readValues(const CodedMatrix &matrix, const Rectangle &part, float *values);

/// `tensor` has a name, a shape, a type's name, a file, and an offset that no other tensor has.
/// Returns it with `codes`, and reading as their values in f32.
StoredTensor withCodes(StoredTensor tensor, std::shared_ptr<const CodedMatrix> codes,
                       bool isTransposed = false);

/// The codes of `count` rows of `tensor` from `first` on. Null if those would cut its groups.
std::shared_ptr<const CodedMatrix> sliceOf(const StoredTensor &tensor, int64_t first,
                                           int64_t count);

} // namespace llmc
