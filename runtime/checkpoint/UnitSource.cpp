// Gives the columns of a matrix their units or their order, for pieces that read more than plain
// values.
#include "runtime/checkpoint/Convert.h"
#include "runtime/checkpoint/WeightSource.h"
#include "runtime/checkpoint/codes/CodedMatrix.h"

#include <cmath>
#include <map>
#include <numeric>

namespace llmc {
namespace {

/// Units need not be exact, as each row's scale takes up the rest. So a sample will do, which is
/// this many evenly spaced runs of rows.
constexpr int64_t kSampledRuns = 16, kRunRows = 64;
/// Bounds the harm of a column that is small only in the sample.
constexpr float kLeastUnit = 1.0F / 32;

/// Each column's largest magnitude, over that of all columns.
Result<std::vector<float>> measureUnits(const WeightSource &source, const WeightPiece &piece) {
  constexpr int64_t kColumns = kMaxTileElements / kRunRows;
  const int64_t rows = piece.sourceRows(), columns = piece.sourceColumns();
  const auto scratch = std::make_unique_for_overwrite<TileScratch>();
  std::vector<float> units(columns), values(kMaxTileElements);
  for (int64_t run = 0; run < kSampledRuns; ++run)
    for (int64_t left = 0; left < columns; left += kColumns) {
      const int64_t top = rows * run / kSampledRuns, width = std::min(kColumns, columns - left);
      const Tile tile{.piece = &piece,
                      .firstRow = top,
                      .rows = std::min(kRunRows, rows - top),
                      .firstColumn = left,
                      .columns = width,
                      .destination = reinterpret_cast<std::byte *>(values.data()),
                      .destinationStride = width * byteSize(DataType::F32)};
      LLMC_TRY(source.fill(tile, *scratch));
      for (int64_t row = 0; row < tile.rows; ++row)
        for (int64_t column = 0; column < width; ++column)
          if (const float value = values[row * width + column]; std::isfinite(value))
            units[left + column] = std::max(units[left + column], std::abs(value));
    }
  const float largest = std::ranges::max(units);
  for (float &unit : units)
    unit = largest > 0 ? std::max(unit / largest, kLeastUnit) : 1;
  return units;
}

class UnitSource final : public WeightSource {
public:
  explicit UnitSource(const WeightSource &base) : base_(base) {}

  Status prepare(const WeightPiece &piece) {
    const bool hasUnits = piece.reading == Reading::InUnits || piece.reading == Reading::Units;
    if (hasUnits && !units_.contains(keyOf(piece))) {
      LLMC_ASSIGN(units_[keyOf(piece)], measureUnits(base_, piece));
    }
    return {};
  }

  Status fill(const Tile &tile, TileScratch &scratch) const override {
    const Reading reading = tile.piece->reading;
    if (reading == Reading::Order || reading == Reading::Sorted)
      return fillSorted(tile, scratch);
    if (reading != Reading::Units)
      LLMC_TRY(base_.fill(tile, scratch));
    if (reading == Reading::Values)
      return {};
    const float *units = &units_.at(keyOf(*tile.piece))[tile.firstColumn];
    for (int64_t row = 0; row < tile.rows; ++row) {
      std::byte *destination = tile.destination + row * tile.destinationStride;
      if (reading == Reading::Units)
        convertFloats(DataType::F32, units, tile.type, destination, tile.columns);
      // Only quantized weights are in units, and their tiles are f32.
      else if (!divide(reinterpret_cast<float *>(destination), units, tile.columns))
        return fail("{} has a value that is too large to quantize; compile without --quantize",
                    tile.piece->tensor);
    }
    return {};
  }

  Origin originOf(const WeightPiece &piece) const override { return base_.originOf(piece); }

private:
  /// Where a mesh leaves sorted values as floats, each row is read whole and then picked from.
  Status fillSorted(const Tile &tile, TileScratch &scratch) const {
    const StoredTensor *tensor = base_.originOf(*tile.piece).tensor;
    std::vector<float> order(tile.columns), whole(tile.piece->sourceColumns()),
        picked(tile.columns);
    if (tensor && tensor->codes && !tensor->codes->order.empty())
      std::copy_n(&tensor->codes->order[tile.firstColumn], tile.columns, order.begin());
    else
      std::iota(order.begin(), order.end(), tile.firstColumn);
    const bool givesOrder = tile.piece->reading == Reading::Order;
    for (int64_t row = 0; row < tile.rows; ++row) {
      std::vector<Tile> parts;
      if (!givesOrder)
        appendTiles({.piece = tile.piece,
                     .firstRow = tile.firstRow + row,
                     .rows = 1,
                     .columns = std::ssize(whole),
                     .destination = reinterpret_cast<std::byte *>(whole.data())},
                    parts);
      for (const Tile &part : parts)
        LLMC_TRY(base_.fill(part, scratch));
      for (int64_t column = 0; column < tile.columns; ++column)
        picked[column] = givesOrder ? order[column] : whole[static_cast<size_t>(order[column])];
      LLMC_TRY(convertWeights(tile.piece->tensor, DataType::F32, picked.data(), tile.type,
                              tile.destination + row * tile.destinationStride, tile.columns));
    }
    return {};
  }

  using Key = std::tuple<std::string, bool, int64_t>;
  static Key keyOf(const WeightPiece &piece) {
    return {piece.tensor, piece.transposed, piece.sourceColumns()};
  }

  /// False if that overflows.
  static bool divide(float *__restrict values, const float *__restrict units, int64_t count) {
    const int64_t notFinite = countNotFinite(values, count);
    for (int64_t index = 0; index < count; ++index)
      values[index] /= units[index];
    return countNotFinite(values, count) == notFinite;
  }

  const WeightSource &base_;
  std::map<Key, std::vector<float>> units_;
};

} // namespace

Result<std::unique_ptr<WeightSource>> makeUnitSource(const WeightSource &base,
                                                     std::span<const Weight> weights) {
  auto source = std::make_unique<UnitSource>(base);
  for (const Weight &weight : weights)
    for (const WeightPiece &piece : weight.pieces)
      LLMC_TRY(source->prepare(piece));
  return source;
}

} // namespace llmc
