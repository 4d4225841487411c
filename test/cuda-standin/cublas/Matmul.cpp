#include "test/cuda-standin/cublas/Matmul.h"

#include "test/cuda-standin/instructions/Reals.h"

namespace llmc::standin {
namespace {

Type elementTypeOf(const Matrix &matrix) {
  return {matrix.type == CUDA_R_16BF ? Type::Kind::BFloat : Type::Kind::Float,
          static_cast<int>(8 * matrix.elementBytes())};
}

/// op(matrix), dense and column-major.
std::vector<float> readMatrix(const Matrix &matrix, GlobalMemory &memory,
                              const Accessor &accessor) {
  const Type type = elementTypeOf(matrix);
  const uint64_t size = matrix.elementBytes();
  std::vector<float> values(matrix.rows * matrix.columns);
  for (uint64_t column = 0; column < matrix.columns; ++column) {
    const std::byte *data =
        memory.read(accessor, matrix.address + column * matrix.stride * size, matrix.rows * size);
    for (uint64_t row = 0; row < matrix.rows; ++row) {
      uint32_t bits = 0;
      if (size == 4)
        std::memcpy(&bits, data + 4 * row, 4);
      else
        std::memcpy(&bits, data + 2 * row, 2);
      values[matrix.transposed ? row * matrix.columns + column : column * matrix.rows + row] =
          size == 4 ? std::bit_cast<float>(bits) : widenHalf(bits, type.kind);
    }
  }
  return values;
}

void writeColumn(const Matrix &matrix, uint64_t column, std::span<const float> values,
                 GlobalMemory &memory, const Accessor &accessor) {
  const uint64_t size = matrix.elementBytes();
  std::vector<std::byte> data(values.size() * size + sizeof(uint64_t));
  for (size_t first = 0; first < values.size(); first += kLanes) {
    const size_t count = std::min<size_t>(kLanes, values.size() - first);
    Lanes<double> some{};
    std::copy_n(&values[first], count, some.begin());
    const Lanes<uint64_t> bits = encodeReals(some, elementTypeOf(matrix), {});
    for (size_t index = 0; index < count; ++index)
      std::memcpy(&data[(first + index) * size], &bits[index], sizeof(uint64_t));
  }
  memory.write(accessor, matrix.address + column * matrix.stride * size, data.data(),
               values.size() * size);
}

} // namespace

void Matmul::check() const {
  for (const Matrix *matrix : {&a, &b, &c, &d}) {
    if (matrix->type != CUDA_R_32F && matrix->type != CUDA_R_16F && matrix->type != CUDA_R_16BF)
      fault(CUDA_ERROR_NOT_SUPPORTED, "type {} is unknown", static_cast<int>(matrix->type));
    if (matrix->rows == 0 || matrix->columns == 0 || matrix->stride < matrix->rows)
      fault(CUDA_ERROR_INVALID_VALUE, "a {} x {} matrix has a leading dimension of {}",
            matrix->rows, matrix->columns, matrix->stride);
  }
  if (a.type != b.type || c.type != d.type || (d.type != a.type && d.type != CUDA_R_32F))
    fault(CUDA_ERROR_NOT_SUPPORTED, "A and B need one type, and C and D need that type or f32");
  if (a.width() != b.height() || d.rows != a.height() || d.columns != b.width() ||
      c.rows != d.rows || c.columns != d.columns)
    fault(CUDA_ERROR_INVALID_VALUE, "{} x {} times {} x {} plus {} x {} is not {} x {}", a.height(),
          a.width(), b.height(), b.width(), c.rows, c.columns, d.rows, d.columns);
}

void Matmul::run(GlobalMemory &memory, const Accessor &accessor) const {
  const auto overlapsOutput = [&](const Matrix &input) {
    const auto end = [](const Matrix &matrix) {
      return matrix.address +
             ((matrix.columns - 1) * matrix.stride + matrix.rows) * matrix.elementBytes();
    };
    return input.address < end(d) && d.address < end(input);
  };
  const bool inPlace = c.address == d.address && c.stride == d.stride;
  if (overlapsOutput(a) || overlapsOutput(b) || (beta != 0 && !inPlace && overlapsOutput(c)))
    undefined("two buffers overlap: the output and an input");

  const std::vector<float> left = readMatrix(a, memory, accessor);
  const std::vector<float> right = readMatrix(b, memory, accessor);
  // C is not read when beta is zero.
  const std::vector<float> addend =
      beta != 0 ? readMatrix(c, memory, accessor) : std::vector<float>(d.rows * d.columns);
  const uint64_t depth = a.width(), summed = splits ? depth / 64 * 64 : depth;
  for (uint64_t column = 0; column < d.columns; ++column) {
    std::vector<float> sums(d.rows);
    for (uint64_t inner = 0; inner < summed; ++inner)
      for (uint64_t row = 0; row < d.rows; ++row)
        sums[row] += left[inner * d.rows + row] * right[column * depth + inner];
    for (uint64_t row = 0; row < d.rows; ++row)
      sums[row] = alpha * sums[row] + beta * addend[column * d.rows + row];
    writeColumn(d, column, sums, memory, accessor);
  }
}

} // namespace llmc::standin
