// Tiles are read by pread rather than from a mapping, so the files never count as resident memory
// and their alignment does not matter.
#include "runtime/checkpoint/Convert.h"
#include "runtime/checkpoint/TensorMatch.h"
#include "runtime/checkpoint/WeightSource.h"
#include "runtime/checkpoint/codes/CodedMatrix.h"

namespace llmc {
namespace {

Status fillPlain(const StoredTensor &tensor, const Tile &tile, TileScratch &scratch) {
  const Rectangle block{tile.firstRow, tile.rows, tile.firstColumn, tile.columns};
  const int64_t rowBytes = tile.columns * byteSize(*tensor.type);
  if (tensor.type == tile.type && (tile.rows == 1 || tile.destinationStride == rowBytes))
    return tensor.readBlock(block, tile.destination);

  LLMC_TRY(tensor.readBlock(block, scratch.first));
  const auto *stored = reinterpret_cast<const std::byte *>(scratch.first);
  for (int64_t row = 0; row < tile.rows; ++row)
    LLMC_TRY(convertWeights(tensor.name, *tensor.type, stored + row * rowBytes, tile.type,
                            tile.destination + row * tile.destinationStride, tile.columns));
  return {};
}

Status fillTransposed(const StoredTensor &tensor, const Tile &tile, TileScratch &scratch) {
  const Rectangle block{tile.firstColumn, tile.columns, tile.firstRow, tile.rows};
  LLMC_TRY(tensor.readBlock(block, scratch.first));
  const void *values = scratch.first;
  if (tensor.type != tile.type) {
    LLMC_TRY(convertWeights(tensor.name, *tensor.type, scratch.first, tile.type, scratch.second,
                            tile.rows * tile.columns));
    values = scratch.second;
  }
  transposeFloats(tile.type, values, block.rows, block.columns, tile.destination,
                  tile.destinationStride);
  return {};
}

Status fillFromCodes(const StoredTensor &tensor, const Tile &tile, TileScratch &scratch) {
  LLMC_TRY(readValues(*tensor.codes, {tile.firstRow, tile.rows, tile.firstColumn, tile.columns},
                      scratch.first));
  for (int64_t row = 0; row < tile.rows; ++row)
    LLMC_TRY(convertWeights(tensor.name, DataType::F32, scratch.first + row * tile.columns,
                            tile.type, tile.destination + row * tile.destinationStride,
                            tile.columns));
  return {};
}

class CheckpointSource final : public WeightSource {
public:
  CheckpointSource(TensorMatch match, const CheckpointReference &naming, uint64_t seed)
      : match_(std::move(match)), zeroCentredGains_(naming.zeroCentredGains),
        random_(makeRandomSource(seed)) {}

  Status fill(const Tile &tile, TileScratch &scratch) const override {
    const StoredTensor *tensor = match_.tensors.at(tile.piece->tensor);
    return tensor ? fillFromTensor(*tensor, tile, scratch) : fillFresh(tile, scratch);
  }

  Origin originOf(const WeightPiece &piece) const override {
    return {match_.tensors.at(piece.tensor)};
  }

private:
  /// A new bias or gain starts out changing nothing.
  Status fillFresh(const Tile &tile, TileScratch &scratch) const {
    const std::string &name = tile.piece->tensor;
    if (name.ends_with("bias") || std::ranges::count(zeroCentredGains_, name) > 0) {
      fillWithZeros(tile);
      return {};
    }
    if (tile.piece->storedShape.size() > 1)
      return random_->fill(tile, scratch);
    std::fill_n(scratch.second, tile.columns, 1.0F);
    for (int64_t row = 0; row < tile.rows; ++row)
      convertFloats(DataType::F32, scratch.second, tile.type,
                    tile.destination + row * tile.destinationStride, tile.columns);
    return {};
  }

  TensorMatch match_;
  std::vector<std::string> zeroCentredGains_;
  std::unique_ptr<WeightSource> random_;
};

std::string listSome(const std::vector<std::string> &tensors) {
  constexpr size_t kMostNamed = 4;
  std::string names;
  for (size_t index = 0; index < std::min(tensors.size(), kMostNamed); ++index)
    names += (index == 0 ? "" : ", ") + tensors[index];
  if (tensors.size() > kMostNamed)
    names += fmt::format(" and {} more", tensors.size() - kMostNamed);
  return names;
}

} // namespace

Status fillFromTensor(const StoredTensor &tensor, const Tile &tile, TileScratch &scratch) {
  if (tensor.codes && tensor.isTransposed == tile.piece->transposed)
    return fillFromCodes(tensor, tile, scratch);
  if (tensor.transposedFloats && tile.piece->transposed)
    return fillPlain(*tensor.transposedFloats, tile, scratch);
  return tile.piece->transposed ? fillTransposed(tensor, tile, scratch)
                                : fillPlain(tensor, tile, scratch);
}

Result<std::unique_ptr<WeightSource>>
makeCheckpointSource(const Checkpoint &checkpoint, const CheckpointReference &naming,
                     const std::vector<Weight> &weights,
                     const std::function<void(const std::string &)> &warn, Missing missing,
                     uint64_t seed) {
  LLMC_ASSIGN(TensorMatch match, matchTensors(checkpoint, naming, weights, missing));
  std::vector<std::string> unused, fresh;
  std::ranges::transform(match.leftovers, std::back_inserter(unused), &StoredTensor::name);
  for (const auto &[name, tensor] : match.tensors)
    if (!tensor)
      fresh.push_back(name);
  if (warn && !fresh.empty())
    warn(fmt::format("{} lacks {} of the model's {} tensors, which --init-missing adds: {}",
                     checkpoint.folder().string(), fresh.size(), match.tensors.size(),
                     listSome(fresh)));
  if (warn && !unused.empty())
    warn(fmt::format("{} has tensors that the model does not use: {}", checkpoint.folder().string(),
                     listSome(unused)));
  return std::make_unique<CheckpointSource>(std::move(match), naming, seed);
}

} // namespace llmc
