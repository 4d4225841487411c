#include "runtime/checkpoint/codes/CodedMatrix.h"

#include "runtime/checkpoint/Convert.h"

#include <algorithm>
#include <cstring>

namespace llmc {
namespace {

constexpr int64_t kValueBytes = sizeof(float);

class RowSlice final : public CodedMatrix {
public:
  RowSlice(std::shared_ptr<const CodedMatrix> whole, int64_t first, int64_t count)
      : CodedMatrix(*whole), whole_(std::move(whole)), first_(first) {
    rows = count;
  }

  Status read(const Rectangle &part, Codes &codes) const override {
    return whole_->read({first_ + part.firstRow, part.rows, part.firstColumn, part.columns}, codes);
  }

private:
  std::shared_ptr<const CodedMatrix> whole_;
  int64_t first_;
};

/// Reads `count` of a tensor's values from `first` on, in the order in which floats would lie.
Status readRange(const CodedMatrix &matrix, bool isTransposed, int64_t first, int64_t count,
                 std::byte *destination) {
  const int64_t width = isTransposed ? matrix.rows : matrix.columns;
  std::vector<float> values;
  for (const int64_t end = first + count; first < end;) {
    const int64_t row = first / width, column = first % width;
    const int64_t columns = std::min(width - column, end - first);
    const int64_t rows = columns == width ? std::min<int64_t>((end - first) / width, 64) : 1;
    values.resize(rows * columns);
    if (isTransposed) {
      LLMC_TRY(readValues(matrix, {column, columns, row, rows}, values.data()));
      transposeFloats(DataType::F32, values.data(), columns, rows, destination,
                      columns * kValueBytes);
    } else {
      LLMC_TRY(readValues(matrix, {row, rows, column, columns}, values.data()));
      std::memcpy(destination, values.data(), rows * columns * kValueBytes);
    }
    first += rows * columns;
    destination += rows * columns * kValueBytes;
  }
  return {};
}

} // namespace

Status readValues(const CodedMatrix &matrix, const Rectangle &part, float *values) {
  const bool isScattered = !matrix.order.empty();
  const int64_t first = isScattered ? 0 : part.firstColumn / kBlockCodes * kBlockCodes;
  const int64_t end =
      isScattered ? matrix.columns : roundUp(part.firstColumn + part.columns, kBlockCodes);
  Codes codes;
  LLMC_TRY(matrix.read({part.firstRow, part.rows, first, end - first}, codes));
  std::vector<float> line(end - first);
  for (int64_t row = 0; row < part.rows; ++row, values += part.columns) {
    dequantizeRow(matrix.encoding, codes, row, line.data());
    if (!isScattered)
      std::copy_n(&line[part.firstColumn - first], part.columns, values);
    for (int64_t place = 0; place < std::ssize(matrix.order); ++place)
      if (const int64_t column = matrix.order[place] - part.firstColumn;
          column >= 0 && column < part.columns)
        values[column] = line[place];
  }
  return {};
}

StoredTensor withCodes(StoredTensor tensor, std::shared_ptr<const CodedMatrix> codes,
                       bool isTransposed) {
  tensor.type = DataType::F32;
  tensor.bytes = codes->rows * codes->columns * kValueBytes;
  tensor.decoder = [codes, isTransposed, start = tensor.offset](int64_t offset, int64_t count,
                                                                void *destination) {
    return readRange(*codes, isTransposed, (offset - start) / kValueBytes, count / kValueBytes,
                     static_cast<std::byte *>(destination));
  };
  tensor.codes = std::move(codes);
  tensor.isTransposed = isTransposed;
  return tensor;
}

std::shared_ptr<const CodedMatrix> sliceOf(const StoredTensor &tensor, int64_t first,
                                           int64_t count) {
  return tensor.isTransposed ? nullptr : std::make_shared<RowSlice>(tensor.codes, first, count);
}

} // namespace llmc
