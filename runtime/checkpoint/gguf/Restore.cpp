#include "runtime/checkpoint/gguf/Restore.h"

#include "runtime/checkpoint/Convert.h"
#include "runtime/checkpoint/codes/CodedMatrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace llmc {
namespace {

using models::AxisSwap;
using models::GgufRecipe;

int64_t valuesOf(const std::vector<int64_t> &shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

/// Values that are consecutive both in the result and in one source.
struct Run {
  int64_t source, first, count;
};

/// Sources of one shape and type, end to end, with their values put back in order.
struct Swapped {
  std::vector<StoredTensor> sources;
  AxisSwap swap;
  int64_t sourceValues = 0;
  int64_t skipped = 0; ///< Values before the result's first.

  /// From the result's value `index` on, and at most `count` long.
  Run runAt(int64_t index, int64_t count) const {
    index += skipped;
    if (index < swap.start) {
      count = std::min(count, swap.start - index);
    } else {
      const int64_t unit = (index - swap.start) / swap.unit, pairs = swap.outer * swap.inner;
      const int64_t pair = unit % pairs;
      count = std::min(count, swap.unit - (index - swap.start) % swap.unit);
      index += (pair % swap.inner * swap.outer + pair / swap.inner - pair) * swap.unit;
    }
    return {index / sourceValues, index % sourceValues, count};
  }

  /// Runs can be single values, so each source is read once, from the first that is needed to the
  /// last.
  Status readFloats(int64_t first, int64_t count, std::byte *destination) const {
    const int64_t size = byteSize(*sources.front().type);
    std::vector<std::byte> span;
    for (int64_t source = 0; source < std::ssize(sources); ++source) {
      const auto forEachRun = [&](const auto &visit) {
        for (int64_t done = 0; done < count;) {
          const Run run = runAt(first + done, count - done);
          if (run.source == source)
            visit(run, done);
          done += run.count;
        }
      };
      int64_t begin = sourceValues, end = 0;
      forEachRun([&](const Run &run, int64_t) {
        begin = std::min(begin, run.first);
        end = std::max(end, run.first + run.count);
      });
      if (begin >= end)
        continue;
      span.resize((end - begin) * size);
      LLMC_TRY(sources[source].read(begin * size, std::ssize(span), span.data()));
      forEachRun([&](const Run &run, int64_t done) {
        std::memcpy(destination + done * size, &span[(run.first - begin) * size], run.count * size);
      });
    }
    return {};
  }
};

class SwappedMatrix final : public CodedMatrix {
public:
  explicit SwappedMatrix(Swapped swapped) : swapped_(std::move(swapped)) {}

  Status read(const Rectangle &part, Codes &codes) const override {
    codes.resize(part.rows, part.columns);
    Codes piece;
    for (int64_t row = 0; row < part.rows; ++row)
      for (int64_t done = 0; done < part.columns; done += piece.columns) {
        const Run run = swapped_.runAt((part.firstRow + row) * columns + part.firstColumn + done,
                                       part.columns - done);
        const CodedMatrix &source = *swapped_.sources[run.source].codes;
        const int64_t column = run.first % source.columns;
        LLMC_TRY(source.read(
            {run.first / source.columns, 1, column, std::min(run.count, source.columns - column)},
            piece));
        copyCodes(piece, {0, 1, 0, piece.columns}, codes, row, done);
      }
    return {};
  }

private:
  Swapped swapped_;
};

/// `count` values from `first` on, which are whole rows.
StoredTensor slice(StoredTensor tensor, int64_t first, int64_t count) {
  if (!tensor.codes) {
    tensor.offset += first * byteSize(*tensor.type);
    tensor.bytes = count * byteSize(*tensor.type);
    return tensor;
  }
  const int64_t columns = tensor.codes->columns;
  auto codes = sliceOf(tensor, first / columns, count / columns);
  tensor.offset += first / columns; // Any offset will do that is its own.
  return withCodes(std::move(tensor), std::move(codes));
}

Result<StoredTensor> swapBack(const GgufRecipe &recipe, std::vector<StoredTensor> sources) {
  const int64_t values = valuesOf(recipe.shape), unit = recipe.swap->unit;
  StoredTensor tensor = sources.front();
  tensor.offset += recipe.first / recipe.shape.back(); // Any offset will do that is its own.
  Swapped swapped{std::move(sources), *recipe.swap, valuesOf(tensor.shape), recipe.first};
  if (tensor.codes && unit % kBlockCodes == 0) {
    auto matrix = std::make_shared<SwappedMatrix>(std::move(swapped));
    matrix->encoding = tensor.codes->encoding;
    // The parts of a group that is torn apart each take a copy of its scales.
    int32_t &group = matrix->encoding.grouping.columns;
    group = static_cast<int32_t>(std::gcd(unit, int64_t{group}));
    matrix->rows = recipe.isTransposed ? recipe.shape.back() : values / recipe.shape.back();
    matrix->columns = values / matrix->rows;
    return withCodes(std::move(tensor), std::move(matrix), recipe.isTransposed);
  }
  if (recipe.isTransposed)
    return fail("it is {}, and this family's experts are read only when quantized",
                tensor.typeName);
  if (tensor.codes)
    return fail("its heads of {} columns are not whole blocks of {}", unit, kBlockCodes);
  const int64_t size = byteSize(*tensor.type);
  tensor.bytes = values * size;
  tensor.decoder = [swapped = std::move(swapped), start = tensor.offset,
                    size](int64_t offset, int64_t count, void *destination) {
    return swapped.readFloats((offset - start) / size, count / size,
                              static_cast<std::byte *>(destination));
  };
  return tensor;
}

/// Each matrix of `stored` turned over, as floats.
StoredTensor transposeValues(const StoredTensor &stored) {
  StoredTensor tensor = stored;
  tensor.codes = nullptr;
  std::swap(tensor.shape.end()[-2], tensor.shape.end()[-1]);
  const int64_t height = tensor.shape.end()[-2], width = tensor.shape.back();
  tensor.decoder = [stored, height, width](int64_t offset, int64_t count, void *destination) {
    const int64_t rowBytes = width * byteSize(*stored.type);
    auto *next = static_cast<std::byte *>(destination);
    std::vector<std::byte> columns, rows;
    for (int64_t at = offset - stored.offset, end = at + count; at < end;) {
      const int64_t row = at / rowBytes;
      const int64_t taken = std::min(ceilDiv(end, rowBytes) - row, height - row % height);
      columns.resize(taken * rowBytes);
      rows.resize(taken * rowBytes);
      LLMC_TRY(
          stored.readBlock({row / height * width, width, row % height, taken}, columns.data()));
      transposeFloats(*stored.type, columns.data(), width, taken, rows.data(), rowBytes);
      const int64_t bytes = std::min(end, (row + taken) * rowBytes) - at;
      next = std::copy_n(&rows[at % rowBytes], bytes, next);
      at += bytes;
    }
    return Status();
  };
  return tensor;
}

StoredTensor transposeBack(const StoredTensor &stored) {
  if (stored.codes)
    return withCodes(stored, stored.codes, /*isTransposed=*/true);
  StoredTensor tensor = transposeValues(stored);
  tensor.transposedFloats = std::make_shared<StoredTensor>(stored);
  return tensor;
}

/// The two have their groups along different axes, so the result is their values in f32.
StoredTensor joinHeads(const StoredTensor &keys, const StoredTensor &values) {
  constexpr int64_t kValueBytes = sizeof(float);
  const int64_t heads = keys.shape.front();
  const int64_t keyCount = valuesOf(keys.shape) / heads,
                valueCount = valuesOf(values.shape) / heads;
  StoredTensor tensor{.typeName = keys.typeName,
                      .type = DataType::F32,
                      .file = keys.file,
                      .offset = keys.offset,
                      .bytes = heads * (keyCount + valueCount) * kValueBytes};
  tensor.decoder = [=, keys = transposeValues(keys)](int64_t offset, int64_t count,
                                                     void *destination) {
    auto *next = static_cast<std::byte *>(destination);
    std::vector<std::byte> stored;
    for (int64_t at = (offset - keys.offset) / kValueBytes, end = at + count / kValueBytes;
         at < end;) {
      const int64_t head = at / (keyCount + valueCount), place = at % (keyCount + valueCount);
      const bool isKey = place < keyCount;
      const StoredTensor &source = isKey ? keys : values;
      const int64_t first = isKey ? head * keyCount + place : head * valueCount + place - keyCount;
      const int64_t taken = std::min(end - at, keyCount + (isKey ? 0 : valueCount) - place);
      const int64_t size = byteSize(*source.type);
      stored.resize(taken * size);
      LLMC_TRY(source.read(first * size, taken * size, stored.data()));
      convertFloats(*source.type, stored.data(), DataType::F32, next, taken);
      next += taken * kValueBytes;
      at += taken;
    }
    return Status();
  };
  return tensor;
}

StoredTensor changeBack(const StoredTensor &stored, GgufRecipe::Change change) {
  StoredTensor tensor = stored;
  tensor.decoder = [stored, change](int64_t offset, int64_t count, void *destination) {
    std::vector<float> values(count / sizeof(float));
    LLMC_TRY(stored.read(offset - stored.offset, count, values.data()));
    for (float &value : values)
      value = change == GgufRecipe::Change::PlusOne ? value - 1 : std::log(-value);
    std::copy_n(reinterpret_cast<const char *>(values.data()), count,
                static_cast<char *>(destination));
    return Status();
  };
  return tensor;
}

} // namespace

Result<StoredTensor> restoreTensor(const GgufRecipe &recipe, std::vector<StoredTensor> sources) {
  StoredTensor tensor = sources.front();
  for (const StoredTensor &other : sources)
    if (!recipe.joinsHeads && (other.typeName != tensor.typeName || other.shape != tensor.shape))
      return fail("it is {} {} and {} is {} {}, but the two make one matrix", tensor.typeName,
                  describeShape(tensor.shape), other.name, other.typeName,
                  describeShape(other.shape));
  if (tensor.codes && tensor.shape.size() == 1)
    return fail("it is {}, but only matrices can be quantized", tensor.typeName);
  if (recipe.joinsHeads) {
    tensor = joinHeads(sources[0], sources[1]);
  } else if (recipe.swap) {
    LLMC_ASSIGN(tensor, swapBack(recipe, std::move(sources)));
  } else if (recipe.isTransposed) {
    tensor = transposeBack(tensor);
  } else if (const int64_t values = valuesOf(recipe.shape); values < valuesOf(tensor.shape)) {
    tensor = slice(tensor, recipe.first, values);
  }
  if (recipe.change != GgufRecipe::Change::None) {
    if (tensor.typeName != "F32")
      return fail("it is {}, where llama.cpp keeps F32", tensor.typeName);
    tensor = changeBack(tensor, recipe.change);
  }
  tensor.name = recipe.name;
  tensor.shape = recipe.shape;
  return tensor;
}

} // namespace llmc
