// The loops compute all their cases and then select one, so they vectorise on any instruction set.
#include "runtime/checkpoint/Quantize.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace llmc {
namespace {

constexpr int64_t kScaleBytes = sizeof(float);
constexpr int32_t kMagnitude = 0x7fffffff;

/// Compares bits, among which a NaN is the largest.
float largestMagnitude(const float *values, int64_t count) {
  int32_t largest = 0;
  for (int64_t index = 0; index < count; ++index)
    largest = std::max(largest, std::bit_cast<int32_t>(values[index]) & kMagnitude);
  return std::bit_cast<float>(largest);
}

uint8_t toInt8(float value) {
  // Floats of this size are whole numbers, so the addition does the rounding.
  return std::bit_cast<uint32_t>(value + 0x1.8p23F);
}

uint8_t toE4M3(float value) {
  constexpr int32_t kBiasDifference = (127 - 7) << 23;
  const int32_t magnitude = std::bit_cast<int32_t>(value) & kMagnitude;
  // An f32 near 2^14 has the spacing of E4M3's subnormals.
  const int32_t subnormal = std::bit_cast<int32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) -
                            std::bit_cast<int32_t>(0x1p14F);
  const int32_t normal = (magnitude - kBiasDifference + 0x7ffff + (magnitude >> 20 & 1)) >> 20;
  return (std::bit_cast<uint32_t>(value) >> 24 & 0x80) |
         (magnitude < std::bit_cast<int32_t>(0x1p-6F) ? subnormal : normal);
}

template <uint8_t (*Narrow)(float)>
void narrowAll(const float *__restrict values, int64_t count, float scale,
               uint8_t *__restrict destination) {
  for (int64_t index = 0; index < count; ++index)
    destination[index] = Narrow(values[index] / scale);
}

BufferPart within(const BufferPart &part, int64_t first, int64_t end) {
  first = std::clamp(first, part.first, part.end);
  return {first, std::clamp(end, first, part.end),
          part.destination ? part.destination + (first - part.first) : nullptr};
}

/// Writes what `part` has of the `count` bytes that belong at `first`.
void write(const BufferPart &part, int64_t first, const void *bytes, int64_t count) {
  if (const BufferPart common = within(part, first, first + count); common.first < common.end)
    std::memcpy(common.destination, static_cast<const std::byte *>(bytes) + (common.first - first),
                common.end - common.first);
}

/// Of the weight's matrix before the mesh divides it. A stack may lie along the tensor's columns.
int64_t wholeColumns(const Weight &weight) {
  const WeightPiece &piece = weight.pieces.front();
  return piece.columnShare.cuts.empty() ? weight.columns
                                        : std::min(piece.columnShare.extent, piece.sourceColumns());
}

/// Nothing unless the mesh divides the columns.
std::optional<Weight> withWholeRows(Weight weight) {
  if (weight.pieces.front().columnShare.cuts.empty())
    return std::nullopt;
  weight.columns = wholeColumns(weight);
  for (WeightPiece &piece : weight.pieces) {
    piece.firstSourceColumn = piece.columnShare.first;
    piece.columnShare = {};
  }
  return weight;
}

} // namespace

float quantizeRow(const float *values, int64_t count, float largest, DataType type,
                  uint8_t *destination) {
  const float scale = largest / (type == DataType::I8 ? 127.0F : 448.0F);
  if (!std::isnormal(scale))
    std::memset(destination, 0, count);
  else if (type == DataType::I8)
    narrowAll<toInt8>(values, count, scale, destination);
  else
    narrowAll<toE4M3>(values, count, scale, destination);
  return scale;
}

int64_t firstHeldByte(const Weight &weight, const MeshPlace &place) {
  return place.on(fsdpAxes(weight, place.mesh)) * weight.bytes();
}

Band heldBand(const Weight &weight, const MeshPlace &place) {
  const int64_t first = firstHeldByte(weight, place);
  const BufferPart held{first, first + weight.bytes()};
  const int64_t scalesStart = scalesOffset(weight.rows, weight.columns);
  Band band{.weight = &weight,
            .firstRow = weight.rows,
            .values = within(held, 0, weight.rows * weight.columns),
            .scales = within(held, scalesStart, scalesStart + weight.rows * kScaleBytes)};
  const auto cover = [&band](const BufferPart &part, int64_t start, int64_t rowBytes) {
    if (part.first == part.end)
      return;
    band.firstRow = std::min(band.firstRow, (part.first - start) / rowBytes);
    band.endRow = std::max(band.endRow, ceilDiv(part.end - start, rowBytes));
  };
  cover(band.values, 0, weight.columns);
  cover(band.scales, scalesStart, kScaleBytes);
  return band;
}

Band narrowed(const Band &band, int64_t firstRow, int64_t endRow) {
  const int64_t columns = band.weight->columns, scales = scalesOffset(band.weight->rows, columns);
  return {band.weight, firstRow, endRow, within(band.values, firstRow * columns, endRow * columns),
          within(band.scales, scales + firstRow * kScaleBytes, scales + endRow * kScaleBytes)};
}

void appendBands(const Band &whole, std::vector<Band> &bands) {
  // A band of a transposed matrix takes a short read from each stored row, so it needs more rows.
  const WeightPiece &piece = whole.weight->pieces.front();
  const int64_t elements = kMaxTileElements * (piece.transposed ? 16 : 2);
  const int64_t rows = ceilDiv(elements, wholeColumns(*whole.weight));
  for (int64_t row = whole.firstRow; row < whole.endRow; row += rows)
    bands.push_back(narrowed(whole, row, std::min(row + rows, whole.endRow)));
}

Status BandFiller::read(const Weight &weight, const Band &band) {
  const int64_t first = band.firstRow * weight.columns, end = band.endRow * weight.columns;
  floats_.resize(std::max<size_t>(floats_.size(), end - first));
  tiles_.clear();
  appendTiles(weight, place_, first, end, reinterpret_cast<std::byte *>(floats_.data()), tiles_);
  for (const Tile &tile : tiles_)
    if (tile.piece)
      LLMC_TRY(source_.fill(tile, scratch_));
    else
      fillWithZeros(tile);
  return {};
}

Status BandFiller::fill(const Band &band) {
  const Weight &weight = *band.weight;
  if (std::exchange(current_, &weight) != &weight) {
    share_ = weight;
    share_.type = DataType::F32;
    wholeRows_ = withWholeRows(share_);
    row_.resize(weight.columns);
  }

  // Scales come from whole rows, so that a mesh does not change the model.
  const Weight &measured = wholeRows_ ? *wholeRows_ : share_;
  LLMC_TRY(read(measured, band));
  largest_.resize(band.endRow - band.firstRow);
  for (size_t index = 0; index < largest_.size(); ++index)
    largest_[index] = largestMagnitude(&floats_[index * measured.columns], measured.columns);
  if (wholeRows_)
    LLMC_TRY(read(share_, band));

  const int64_t scales = scalesOffset(weight.rows, weight.columns);
  for (int64_t row = band.firstRow; row < band.endRow; ++row) {
    const int64_t index = row - band.firstRow;
    const float scale = quantizeRow(&floats_[index * weight.columns], weight.columns,
                                    largest_[index], weight.type, row_.data());
    write(band.values, row * weight.columns, row_.data(), weight.columns);
    write(band.scales, scales + row * kScaleBytes, &scale, kScaleBytes);
  }
  return {};
}

} // namespace llmc
