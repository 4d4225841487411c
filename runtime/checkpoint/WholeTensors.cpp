#include "runtime/checkpoint/WholeTensors.h"

#include "runtime/checkpoint/Block.h"
#include "runtime/checkpoint/Convert.h"
#include "runtime/checkpoint/SavedType.h"

#include <map>
#include <set>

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
  bool isTrained = false;
  std::map<int64_t, std::vector<HeldBlock>> byRank;
};

/// By the recipe's name for the tensor.
using Inventory = std::map<std::string, Holdings>;

/// The programs that serve have frozen copies of trained tensors, which training does not load.
bool maySave(const Weight &weight, const Holdings &holdings) {
  return weight.role != WeightRole::Frozen || !holdings.isTrained;
}

Inventory listTensors(const Artifact &artifact, const std::vector<SavedTensor> &tensors) {
  Inventory inventory;
  for (const SavedTensor &saved : tensors)
    inventory.try_emplace(saved.tensor);
  for (const Weight &weight : artifact.weights)
    for (const WeightPiece &piece : weight.pieces)
      if (const auto found = inventory.find(piece.tensor);
          found != inventory.end() && maySave(weight, found->second))
        found->second = {&piece, weight.role != WeightRole::Frozen};
  return inventory;
}

/// Of the ranks that hold equal copies of a block, the first provides it.
void addBlocksOf(const MeshPlace &place, const Artifact &artifact, Inventory &inventory) {
  for (int64_t index = 0; index < std::ssize(artifact.weights); ++index) {
    const Weight &weight = artifact.weights[index];
    const auto found = inventory.find(weight.pieces.front().tensor);
    if (found == inventory.end() || !maySave(weight, found->second))
      continue;
    const AxisSet stages = place.mesh.axesNamed(kStageAxis);
    if (stages != 0 && place.on(stages) != weight.stages.front())
      continue;
    const AxisSet holding = fsdpAxes(weight, place.mesh) | stages;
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

Status appendCopy(const StoredTensor &tensor, SafetensorsWriter &writer) {
  const int64_t size = byteSize(*tensor.type), elements = tensor.bytes / size;
  for (int64_t first = 0; first < elements; first += kWindowElements) {
    std::vector<float> values(std::min(kWindowElements, elements - first));
    std::vector<std::byte> stored(values.size() * size);
    LLMC_TRY(tensor.read(first * size, std::ssize(stored), stored.data()));
    convertFloats(*tensor.type, stored.data(), DataType::F32, values.data(), std::ssize(values));
    LLMC_TRY(writer.append(values.data(), std::ssize(values)));
  }
  return {};
}

} // namespace

std::vector<SavedTensor> trainedTensors(const Artifact &artifact) {
  std::set<std::string> names;
  for (const Weight &weight : artifact.weights)
    if (weight.role != WeightRole::Frozen)
      std::ranges::transform(weight.pieces, std::inserter(names, names.end()),
                             &WeightPiece::tensor);
  std::vector<SavedTensor> tensors;
  tensors.reserve(names.size());
  for (const std::string &name : names)
    tensors.push_back({name, name});
  return tensors;
}

Status writeWholeTensors(const HeldModel &model, const std::vector<SavedTensor> &tensors,
                         DataType type, const std::filesystem::path &path,
                         std::span<const StoredTensor *const> copied) {
  const Artifact &artifact = model.artifact;
  Inventory inventory = listTensors(artifact, tensors);
  for (MeshPlace place{artifact.mesh}; place.rank < place.mesh.ranks(); ++place.rank)
    if (model.writes() || place.rank == model.rank)
      addBlocksOf(place, artifact, inventory);

  std::unique_ptr<SafetensorsWriter> writer;
  if (model.writes()) {
    std::vector<TensorDeclaration> declarations;
    declarations.reserve(tensors.size());
    for (const SavedTensor &saved : tensors)
      declarations.push_back({saved.name, inventory.at(saved.tensor).piece->storedShape,
                              saved.array == BufferRef::Space::Weight ? DataType::F32 : type});
    for (const StoredTensor *tensor : copied)
      declarations.push_back(
          {tensor->name, tensor->shape, isStoredAsCodes(*tensor) ? type : *tensor->type});
    LLMC_ASSIGN(writer, SafetensorsWriter::create(path, std::move(declarations)));
  }
  Gatherer gatherer(model);
  for (const SavedTensor &saved : tensors)
    LLMC_TRY(gatherer.gather(inventory.at(saved.tensor), saved.array, writer.get()));
  if (!writer)
    return {};
  for (const StoredTensor *tensor : copied)
    LLMC_TRY(appendCopy(*tensor, *writer));
  return writer->finish();
}

} // namespace llmc
