// Makes quantized weights as they are loaded, a band of rows at a time.
#pragma once

#include "runtime/checkpoint/codes/CodeReader.h"

namespace llmc {

/// A band starts with a multiple of this many rows.
inline int64_t bandStep(const Weight &weight) {
  return weight.encoding().isGrouped() ? kStripRows : 1;
}

/// Bytes [first, end) of a quantized weight's buffer, and where in host memory they go.
struct BufferPart {
  int64_t first = 0, end = 0;
  std::byte *destination = nullptr;
};

/// Consecutive rows of a quantized weight. Only what falls into the two parts is written.
struct Band {
  const Weight *weight = nullptr;
  int64_t firstRow = 0, endRow = 0;
  BufferPart values, scales;
};

/// Where the rank's bytes() begin in the weight's whole buffer.
int64_t firstHeldByte(const Weight &weight, const MeshPlace &place);

/// The band of all rows that have a value or a scale among the rank's bytes. It has no destination.
Band heldBand(const Weight &weight, const MeshPlace &place);

/// Rows [firstRow, endRow) of `band`.
Band narrowed(const Band &band, int64_t firstRow, int64_t endRow);

/// Cuts `whole` into bands that one thread can keep near its cache as f32.
void appendBands(const Band &whole, std::vector<Band> &bands);

/// One thread's means to fill bands.
class BandFiller {
public:
  BandFiller(const WeightSource &source, const MeshPlace &place, TileScratch &scratch)
      : source_(source), place_(place), scratch_(scratch), codeReader_(source, place, scratch) {}

  Status fill(const Band &band);

private:
  Status fillByRow(const Band &band);
  Status fillFromCodes(const Band &band);
  /// Leaves the band's rows of an f32 weight in floats_.
  Status read(const Weight &weight, const Band &band);

  const WeightSource &source_;
  const MeshPlace &place_;
  TileScratch &scratch_;
  CodeReader codeReader_;
  const Weight *current_ = nullptr;
  Weight share_;                    ///< current_ in f32.
  std::optional<Weight> wholeRows_; ///< The same with all columns, if the mesh divides them.
  std::vector<Tile> tiles_;
  std::vector<float> floats_, largest_;
  std::vector<uint8_t> row_;
};

} // namespace llmc
