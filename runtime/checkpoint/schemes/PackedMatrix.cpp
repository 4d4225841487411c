#include "runtime/checkpoint/schemes/PackedMatrix.h"

#include "runtime/checkpoint/codes/CodedMatrix.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <numeric>

namespace llmc {
namespace {

/// Its columns are padded to whole blocks.
class PackedMatrix final : public CodedMatrix {
public:
  explicit PackedMatrix(PackedTensors tensors)
      : tensors_(std::move(tensors)), width_(roundUp(tensors_.columns, kBlockCodes)),
        // A few rows of these are strewn all over the tensor, or are read a few columns at a time.
        wholes_(tensors_.isInputMajor() || tensors_.isTransposed ? tensors_.matrices : 0) {
    encoding = encodingFor(tensors_.packing, tensors_.scales.type.value_or(DataType::BF16), width_);
    rows = tensors_.rows * (tensors_.isTransposed ? 1 : tensors_.matrices);
    columns = width_ * (tensors_.isTransposed ? tensors_.matrices : 1);
    order.swap(tensors_.order);
    while (!order.empty() && std::ssize(order) < width_)
      order.push_back(static_cast<int32_t>(order.size()));
  }

  ~PackedMatrix() override {
    for (const std::weak_ptr<Whole> &each : wholes_)
      if (const std::shared_ptr<Whole> whole = each.lock())
        whole->slab = {};
  }

  Status read(const Rectangle &part, Codes &codes) const override {
    codes.resize(part.rows, part.columns);
    for (int64_t row = 0, height = 0; row < part.rows; row += height) {
      const int64_t top = part.firstRow + row;
      height = std::min(part.rows - row, tensors_.rows - top % tensors_.rows);
      for (int64_t column = 0, count = 0; column < part.columns; column += count) {
        const int64_t left = part.firstColumn + column;
        count = std::min(part.columns - column, width_ - left % width_);
        const Rectangle piece{top % tensors_.rows, height, left % width_, count};
        Slab own;
        LLMC_ASSIGN(const Slab *slab, slabFor(top / tensors_.rows + left / width_, piece, own));
        copyLevels(*slab, piece, codes.codesAt(row, column), codes.columns);
        for (int64_t index = 0; index < height; ++index)
          copyRuns(*slab, piece, piece.firstRow + index, codes.runsAt(row + index, column));
      }
    }
    return {};
  }

private:
  struct Whole {
    std::once_flag once;
    Status status;
    Slab slab;
  };

  /// Threads share a matrix that is read whole, for as long as it is among the last few of one.
  Result<const Slab *> slabFor(int64_t matrix, const Rectangle &piece, Slab &own) const {
    if (wholes_.empty()) {
      LLMC_TRY(own.load(tensors_, matrix, piece.firstRow, piece.rows));
      return &own;
    }
    std::unique_lock lock(mutex_);
    std::shared_ptr<Whole> whole = wholes_[matrix].lock();
    if (!whole)
      wholes_[matrix] = whole = std::make_shared<Whole>();
    lock.unlock();
    // A weight may interleave the queries, the keys and the values.
    thread_local std::array<std::shared_ptr<Whole>, 3> recent;
    if (std::ranges::count(recent, whole) == 0) {
      std::shift_right(recent.begin(), recent.end(), 1);
      recent[0] = whole;
    }
    std::call_once(whole->once,
                   [&] { whole->status = whole->slab.load(tensors_, matrix, 0, tensors_.rows); });
    LLMC_TRY(whole->status);
    return &whole->slab;
  }

  void copyLevels(const Slab &slab, const Rectangle &piece, uint8_t *levels, int64_t stride) const {
    if (order.empty())
      return slab.unpack(tensors_, piece, levels, stride);
    std::vector<uint8_t> lines(piece.rows * width_);
    slab.unpack(tensors_, {piece.firstRow, piece.rows, 0, width_}, lines.data(), width_);
    const int32_t *sources = &order[piece.firstColumn];
    for (int64_t row = 0; row < piece.rows; ++row) {
      const uint8_t *line = &lines[row * width_];
      std::transform(sources, sources + piece.columns, levels + row * stride,
                     [line](int32_t column) { return line[column]; });
    }
  }

  void copyRuns(const Slab &slab, const Rectangle &piece, int64_t row, RunScale *runs) const {
    const int64_t block = row / tensors_.packing.blockRows, size = tensors_.packing.groupColumns;
    int64_t column = piece.firstColumn;
    for (int64_t group = column / size, end = column + piece.columns; column < end; ++group) {
      RunScale run{.scale = slab.scaleOf(block, group)};
      if (encoding.grouping.subColumns > 0) {
        run.offset = run.scale;
        run.subOffset = static_cast<int8_t>(-slab.zeroOf(block, group));
      } else if (encoding.grouping.offsets) {
        run.offset = -run.scale * static_cast<float>(slab.zeroOf(block, group));
      }
      for (; column < std::min(end, (group + 1) * size); column += kRunCodes)
        *runs++ = run;
    }
  }

  PackedTensors tensors_;
  int64_t width_;
  mutable std::mutex mutex_;
  mutable std::vector<std::weak_ptr<Whole>> wholes_;
};

/// Reads `count` values from `first` on, of a matrix whose rows end after `width` columns.
Status readUnpadded(const CodedMatrix &matrix, int64_t width, int64_t first, int64_t count,
                    std::byte *destination) {
  std::vector<float> line(width);
  for (const int64_t end = first + count; first < end; first += std::ssize(line)) {
    line.resize(std::min(width - first % width, end - first));
    LLMC_TRY(readValues(matrix, {first / width, 1, first % width, std::ssize(line)}, line.data()));
    std::memcpy(destination, line.data(), line.size() * sizeof(float));
    destination += line.size() * sizeof(float);
  }
  return {};
}

} // namespace

Encoding encodingFor(const models::Packing &packing, DataType scaleType, int64_t columns) {
  // The last group may be short, so the device's are those that divide both.
  const auto group = static_cast<int32_t>(std::gcd(packing.groupColumns, columns));
  // Makers differ in the type of FP8's scales, and a config does not say.
  if (packing.element == DataType::F8)
    return {packing.element, {group}};
  if (packing.isSymmetric)
    return {packing.element, {group, 0, scaleType}};
  // A scale times a zero point needs f32. Only in the smallest groups is a multiplier cheaper.
  if (group == kBlockCodes && packing.element == DataType::I4 && scaleType != DataType::F32)
    return {packing.element, {group, kBlockCodes, scaleType, /*offsets=*/true}};
  return {packing.element, {group, 0, DataType::F32, /*offsets=*/true}};
}

StoredTensor tensorOf(std::string name, PackedTensors tensors) {
  StoredTensor tensor = tensors.codes;
  const bool isTransposed = tensors.isTransposed, isStack = tensor.shape.size() > 2;
  const int64_t width = tensors.columns;
  tensor.name = std::move(name);
  tensor.shape = {tensors.rows, width};
  if (isTransposed)
    std::ranges::reverse(tensor.shape);
  if (isStack)
    tensor.shape.insert(tensor.shape.begin(), tensors.matrices);
  const auto matrix = std::make_shared<const PackedMatrix>(std::move(tensors));
  tensor.typeName = nameOf(matrix->encoding.element);
  if (width % kBlockCodes == 0)
    return withCodes(std::move(tensor), matrix, isTransposed);

  constexpr int64_t kValueBytes = sizeof(float);
  tensor.type = DataType::F32;
  tensor.bytes = matrix->rows * width * kValueBytes;
  tensor.decoder = [matrix, width, start = tensor.offset](int64_t offset, int64_t count,
                                                          void *destination) {
    return readUnpadded(*matrix, width, (offset - start) / kValueBytes, count / kValueBytes,
                        static_cast<std::byte *>(destination));
  };
  return tensor;
}

} // namespace llmc
