// Gives rows of a device weight as codes: the checkpoint's own, or its floats rounded.
#pragma once

#include "runtime/checkpoint/Block.h"
#include "runtime/checkpoint/WeightSource.h"
#include "runtime/checkpoint/codes/Rounding.h"

namespace llmc {

/// For one thread.
class CodeReader {
public:
  CodeReader(const WeightSource &source, const MeshPlace &place, TileScratch &scratch)
      : source_(source), place_(place), scratch_(scratch) {}

  /// Rows [firstRow, endRow) of the rank's matrix. They last until the next call.
  Result<const Codes *> read(const Weight &weight, int64_t firstRow, int64_t endRow);
  /// For a tile with a rounding.
  Status fill(const Tile &tile);

private:
  /// These leave in part_ the block's codes, and perhaps more columns. They return the first.
  Result<int64_t> readStored(const Weight &weight, const Block &block, const Origin &origin);
  Result<int64_t> round(const Encoding &encoding, const Block &block, const StoredTensor *tensor);

  const WeightSource &source_;
  const MeshPlace &place_;
  TileScratch &scratch_;
  Codes rows_, part_;
  std::vector<float> floats_;
  std::vector<GroupScales> scales_;
};

} // namespace llmc
