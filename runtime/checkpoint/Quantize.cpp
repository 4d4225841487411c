#include "runtime/checkpoint/Quantize.h"

#include <cstring>

namespace llmc {
namespace {

constexpr int64_t kScaleBytes = sizeof(float);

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

bool isByRow(const Weight &weight) {
  return isQuantized(weight.type) && !weight.encoding().isGrouped();
}

/// The bytes of bandStep() rows, without the scales of a weight that is quantized by row.
int64_t stepBytes(const Weight &weight) {
  return weight.encoding().isGrouped() ? StripLayout(weight.encoding(), weight.columns).bytes
                                       : weight.columns * byteSize(weight.type);
}

} // namespace

int64_t firstHeldByte(const Weight &weight, const MeshPlace &place) {
  return place.on(fsdpAxes(weight, place.mesh)) * weight.bytes();
}

Band heldBand(const Weight &weight, const MeshPlace &place) {
  const int64_t first = firstHeldByte(weight, place);
  const BufferPart held{first, first + weight.bytes()};
  const int64_t scalesStart = scalesOffset(weight.rows, weight.columns);
  const int64_t step = bandStep(weight),
                scaleBytes = isByRow(weight) ? weight.rows * kScaleBytes : 0;
  Band band{.weight = &weight,
            .firstRow = weight.rows,
            .values = within(held, 0, ceilDiv(weight.rows, step) * stepBytes(weight)),
            .scales = within(held, scalesStart, scalesStart + scaleBytes)};
  const auto cover = [&](const BufferPart &part, int64_t start, int64_t bytes) {
    if (part.first == part.end)
      return;
    band.firstRow = std::min(band.firstRow, (part.first - start) / bytes * step);
    band.endRow = std::clamp(ceilDiv(part.end - start, bytes) * step, band.endRow, weight.rows);
  };
  cover(band.values, 0, stepBytes(weight));
  cover(band.scales, scalesStart, kScaleBytes);
  return band;
}

Band narrowed(const Band &band, int64_t firstRow, int64_t endRow) {
  const Weight &weight = *band.weight;
  const int64_t scales = scalesOffset(weight.rows, weight.columns);
  const auto startOf = [&](int64_t row) {
    return ceilDiv(row, bandStep(weight)) * stepBytes(weight);
  };
  return {&weight, firstRow, endRow, within(band.values, startOf(firstRow), startOf(endRow)),
          within(band.scales, scales + firstRow * kScaleBytes, scales + endRow * kScaleBytes)};
}

void appendBands(const Band &whole, std::vector<Band> &bands) {
  // A band of a transposed matrix takes a short read from each stored row, so it needs more rows.
  const WeightPiece &piece = whole.weight->pieces.front();
  const int64_t elements = kMaxTileElements * (piece.transposed ? 16 : 2);
  const int64_t rows =
      roundUp(ceilDiv(elements, wholeColumns(*whole.weight)), bandStep(*whole.weight));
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

Status BandFiller::fillFromCodes(const Band &band) {
  const Weight &weight = *band.weight;
  LLMC_ASSIGN(const Codes *codes, codeReader_.read(weight, band.firstRow, band.endRow));
  const int64_t step = bandStep(weight), bytes = stepBytes(weight);
  row_.resize(bytes);
  for (int64_t row = 0; row < codes->rows; row += step) {
    packStrip(weight.encoding(), *codes, row, reinterpret_cast<std::byte *>(row_.data()));
    write(band.values, (band.firstRow + row) / step * bytes, row_.data(), bytes);
  }
  return {};
}

Status BandFiller::fill(const Band &band) {
  return isByRow(*band.weight) ? fillByRow(band) : fillFromCodes(band);
}

Status BandFiller::fillByRow(const Band &band) {
  const Weight &weight = *band.weight;
  row_.resize(weight.columns);
  if (std::exchange(current_, &weight) != &weight) {
    share_ = weight;
    share_.type = DataType::F32;
    wholeRows_ = withWholeRows(share_);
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
