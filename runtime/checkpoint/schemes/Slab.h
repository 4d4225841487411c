// Rows of a packed matrix in memory: the codes as the file has them, the scales in one form.
#pragma once

#include "models/Quantization.h"
#include "runtime/checkpoint/StoredTensor.h"
#include "runtime/checkpoint/codes/Codes.h"

namespace llmc {

/// The tensors of one quantized matrix or stack, whose types and shapes have been checked.
struct PackedTensors {
  /// For N outputs and K inputs. A word has 32 bits, and its low ones come first.
  enum class Layout : uint8_t {
    Gptq,  ///< [words of K, N] codes, [groups, N] scales and [groups, words of N] zeros.
    Awq,   ///< [K, words of N] codes, and the rest alike. A word has the even outputs first.
    Words, ///< [N, words of K] codes, [blocks, groups] scales and [words of N, groups] zeros.
    Bytes, ///< [N, K] codes, signed if they are integers. In these two, zeros may be signed bytes.
  };
  Layout layout = Layout::Words;
  models::Packing packing; ///< Neither of its sizes is 0.
  StoredTensor codes, scales;
  std::optional<StoredTensor> zeros;
  bool zerosAreLessOne = false;
  int64_t matrices = 1, rows = 0, columns = 0; ///< The last two are of one matrix.
  bool isTransposed = false;                   ///< As floats, each would be [K, N].
  std::vector<int32_t> order;                  ///< As in CodedMatrix.

  bool isInputMajor() const { return layout == Layout::Gptq || layout == Layout::Awq; }
  int64_t bits() const { return bitsOf(packing.element); }
  int64_t blocks() const { return ceilDiv(rows, packing.blockRows); }
  int64_t groups() const { return ceilDiv(columns, packing.groupColumns); }
};

class Slab {
public:
  /// `count` rows of one of the matrices, which are all of them if it is input-major.
  Status load(const PackedTensors &tensors, int64_t matrix, int64_t firstRow, int64_t count);

  /// Writes a byte for each code of `part`, in rows that lie `stride` apart. Its columns are whole
  /// blocks, and what is written past the matrix's last one is some valid code.
  void unpack(const PackedTensors &tensors, const Rectangle &part, uint8_t *levels,
              int64_t stride) const;

  float scaleOf(int64_t block, int64_t group) const { return scales_[placeOf(block, group)]; }
  /// The level that stands for 0. Only if the tensors have zeros.
  uint8_t zeroOf(int64_t block, int64_t group) const { return zeros_[placeOf(block, group)]; }

private:
  int64_t placeOf(int64_t block, int64_t group) const {
    return (block - firstBlock_) * blockStep_ + group * groupStep_;
  }
  Status loadScales(const StoredTensor &tensor, int64_t first);
  Status loadZeros(const PackedTensors &tensors, int64_t blocks);
  Status levelBytes(const PackedTensors &tensors);

  int64_t firstRow_ = 0, firstBlock_ = 0, blockStep_ = 0, groupStep_ = 0;
  std::vector<uint32_t> words_;
  std::vector<float> scales_;
  std::vector<uint8_t> zeros_;
};

} // namespace llmc
