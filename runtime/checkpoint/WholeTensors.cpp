#include "runtime/checkpoint/WholeTensors.h"

#include "runtime/checkpoint/Block.h"
#include "runtime/checkpoint/Convert.h"

#include <map>

namespace llmc {
namespace {

constexpr int64_t kWindowElements = 2 << 20;
constexpr int64_t kFloatBytes = sizeof(float);

/// A block whose offset counts from the first element that its rank holds.
struct HeldBlock : Block {
  int64_t weight;
};

struct Holdings {
  const WeightPiece *piece = nullptr; ///< Any one of the tensor's, for its shape.
  std::map<int64_t, std::vector<HeldBlock>> byRank;
};

/// By the recipe's name for the tensor.
using Inventory = std::map<std::string, Holdings>;

Inventory listTensors(const Artifact &artifact) {
  Inventory inventory;
  for (const Weight &weight : artifact.weights)
    if (weight.role != WeightRole::Frozen)
      for (const WeightPiece &piece : weight.pieces)
        inventory[piece.tensor].piece = &piece;
  return inventory;
}

/// Of the ranks that hold equal copies of a block, the first provides it.
void addBlocksOf(const MeshPlace &place, const Artifact &artifact, Inventory &inventory) {
  for (int64_t index = 0; index < std::ssize(artifact.weights); ++index) {
    const Weight &weight = artifact.weights[index];
    if (weight.role == WeightRole::Frozen)
      continue;
    const AxisSet holding = fsdpAxes(weight, place.mesh);
    const int64_t first = firstShardElement(weight, place);
    for (const Block &block : blocksOf(weight, place, first, first + weight.shardElements()))
      if (block.piece && place.on(~(dividingAxes(*block.piece) | holding)) == 0)
        inventory[block.piece->tensor].byRank[place.rank].push_back({block, index});
  }
}

/// Consecutive rows of a tensor's source matrix.
struct Window {
  int64_t firstRow, rows;
};

std::vector<HeldBlock> within(const Window &window, const std::vector<HeldBlock> &blocks) {
  std::vector<HeldBlock> inside;
  for (HeldBlock block : blocks) {
    const int64_t first = std::max(block.firstRow, window.firstRow);
    block.rows = std::min(block.firstRow + block.rows, window.firstRow + window.rows) - first;
    block.offset += (first - block.firstRow) * block.stride;
    block.firstRow = first;
    if (block.rows > 0)
      inside.push_back(block);
  }
  return inside;
}

int64_t elementsIn(const std::vector<HeldBlock> &blocks) {
  int64_t elements = 0;
  for (const Block &block : blocks)
    elements += block.rows * block.columns;
  return elements;
}

/// Blocks travel as a parcel: each dense, one after another.
class Gatherer {
public:
  explicit Gatherer(const HeldModel &model) : model_(model) {}

  /// `writer` is null on the ranks that only send.
  Status gather(const Holdings &holdings, BufferRef::Space array, SafetensorsWriter *writer) {
    const WeightPiece &piece = *holdings.piece;
    const int64_t height = piece.sourceRows(), width = piece.sourceColumns();
    // A stored row of a transposed tensor needs all source rows.
    const int64_t step = piece.transposed ? height : std::max<int64_t>(kWindowElements / width, 1);
    for (int64_t row = 0; row < height; row += step) {
      const Window window{row, std::min(step, height - row)};
      // A model that slices a tensor may leave rows unused.
      stored_.assign(writer ? window.rows * width : 0, 0);
      for (const auto &[rank, blocks] : holdings.byRank)
        LLMC_TRY(bringIn(rank, within(window, blocks), array, window));
      if (writer)
        LLMC_TRY(writer->append(stored_.data(), std::ssize(stored_)));
    }
    return {};
  }

private:
  Status bringIn(int64_t rank, const std::vector<HeldBlock> &blocks, BufferRef::Space array,
                 const Window &window) {
    if (blocks.empty())
      return {};
    if (rank != model_.rank) {
      model_.receive(rank, received_);
      assert(std::ssize(received_) == elementsIn(blocks) * kFloatBytes);
      unpack(blocks, reinterpret_cast<const float *>(received_.data()), window);
      return {};
    }
    LLMC_ASSIGN(const std::span<float> parcel, parcelFor(elementsIn(blocks)));
    LLMC_TRY(pack(blocks, array, parcel.data()));
    if (model_.writes())
      unpack(blocks, parcel.data(), window);
    else
      model_.send(std::as_bytes(parcel));
    return {};
  }

  Result<std::span<float>> parcelFor(int64_t elements) {
    if (elements > parcelElements_) {
      parcelElements_ = std::max(elements, kWindowElements);
      LLMC_ASSIGN(parcel_, model_.device.allocatePinned(parcelElements_ * kFloatBytes));
    }
    return std::span(reinterpret_cast<float *>(parcel_->address()), elements);
  }

  Status pack(const std::vector<HeldBlock> &blocks, BufferRef::Space array, float *next) {
    const auto queueReads = [&] {
      for (const HeldBlock &block : blocks) {
        const int64_t rowsAtOnce = block.stride == block.columns ? block.rows : 1;
        const int64_t elements = rowsAtOnce * block.columns;
        const DeviceAddress start =
            model_.address({array, block.weight}) + block.offset * kFloatBytes;
        for (int64_t row = 0; row < block.rows; row += rowsAtOnce, next += elements)
          LLMC_TRY(model_.device.download(next, start + row * block.stride * kFloatBytes,
                                          elements * kFloatBytes));
      }
      return Status();
    };
    // The parcel must outlive the reads, even after a failure.
    Status queued = queueReads();
    LLMC_TRY(model_.device.synchronize());
    return queued;
  }

  void unpack(const std::vector<HeldBlock> &blocks, const float *next, const Window &window) {
    for (const Block &block : blocks) {
      const int64_t top = block.firstRow - window.firstRow, width = block.piece->sourceColumns();
      if (block.piece->transposed)
        transposeFloats(DataType::F32, next, block.rows, block.columns,
                        &stored_[block.firstColumn * window.rows + top], window.rows * kFloatBytes);
      else
        for (int64_t row = 0; row < block.rows; ++row)
          std::copy_n(next + row * block.columns, block.columns,
                      &stored_[(top + row) * width + block.firstColumn]);
      next += block.rows * block.columns;
    }
  }

  const HeldModel &model_;
  std::unique_ptr<Allocation> parcel_;
  int64_t parcelElements_ = 0;
  std::vector<std::byte> received_;
  std::vector<float> stored_; ///< The window, as the file has it.
};

} // namespace

std::vector<SavedTensor> trainedTensors(const Artifact &artifact) {
  std::vector<SavedTensor> tensors;
  for (const auto &entry : listTensors(artifact))
    tensors.push_back({entry.first, entry.first});
  return tensors;
}

Status writeWholeTensors(const HeldModel &model, const std::vector<SavedTensor> &tensors,
                         DataType type, const std::filesystem::path &path) {
  const Artifact &artifact = model.artifact;
  Inventory inventory = listTensors(artifact);
  for (MeshPlace place{artifact.mesh}; place.rank < place.mesh.ranks(); ++place.rank)
    if (model.writes() || place.rank == model.rank)
      addBlocksOf(place, artifact, inventory);

  std::unique_ptr<SafetensorsWriter> writer;
  if (model.writes()) {
    std::vector<TensorDeclaration> declarations;
    declarations.reserve(tensors.size());
    for (const SavedTensor &saved : tensors)
      declarations.push_back({saved.name, inventory.at(saved.tensor).piece->storedShape, type});
    LLMC_ASSIGN(writer, SafetensorsWriter::create(path, std::move(declarations)));
  }
  Gatherer gatherer(model);
  for (const SavedTensor &saved : tensors)
    LLMC_TRY(gatherer.gather(inventory.at(saved.tensor), saved.array, writer.get()));
  return writer ? writer->finish() : Status();
}

} // namespace llmc
