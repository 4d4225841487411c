#include "runtime/checkpoint/AdapterSlots.h"

#include "runtime/artifact/SlotFactor.h"
#include "runtime/checkpoint/Convert.h"

#include <fmt/format.h>

#include <set>

namespace llmc {
namespace {

/// A matrix of a stack of slots, in the terms of an adapter.
struct SlotMatrix {
  size_t slot;
  int64_t experts = 0; ///< Of its layer, if it is an expert's.
  std::string path;

  explicit SlotMatrix(const SlotFactor &factor) : slot(factor.matrix), path(factor.module) {
    std::optional<models::ExpertMatrix> matrix = models::ExpertMatrix::parse(path);
    if (!matrix || matrix->number() < 1)
      return;
    experts = matrix->number();
    slot = factor.matrix / experts;
    matrix->expert = std::to_string(factor.matrix % experts);
    path = matrix->path();
  }
};

class SlotSource final : public WeightSource {
public:
  SlotSource(std::unique_ptr<WeightSource> base, std::vector<std::optional<Adapter>> bySlot,
             std::string optionalPrefix)
      : base_(std::move(base)), bySlot_(std::move(bySlot)),
        optionalPrefix_(std::move(optionalPrefix)) {}

  Origin originOf(const WeightPiece &piece) const override { return base_->originOf(piece); }

  Status fill(const Tile &tile, TileScratch &scratch) const override {
    const std::optional<SlotFactor> factor = SlotFactor::parse(tile.piece->tensor);
    if (!factor)
      return base_->fill(tile, scratch);
    fillWithZeros(tile);
    const auto [module, stored] = find(*factor);
    if (!module)
      return {};
    // A lower rank than the slot's leaves the rest zero.
    const WeightPiece piece{.tensor = stored.name, .storedShape = stored.shape};
    Tile part = tile;
    part.piece = &piece;
    part.rows = std::min(tile.rows, stored.shape[0] - tile.firstRow);
    part.columns = std::min(tile.columns, stored.shape[1] - tile.firstColumn);
    if (part.rows <= 0 || part.columns <= 0)
      return {};
    part.type = DataType::F32;
    part.destination = reinterpret_cast<std::byte *>(scratch.wrapped);
    part.destinationStride = part.columns * int64_t{sizeof(float)};
    LLMC_TRY(fillFromTensor(stored, part, scratch));
    for (float &value : std::span(scratch.wrapped, part.rows * part.columns))
      value *= factor->isA ? 1 : module->scale;
    for (int64_t row = 0; row < part.rows; ++row)
      LLMC_TRY(convertWeights(stored.name, DataType::F32, scratch.wrapped + row * part.columns,
                              tile.type, tile.destination + row * tile.destinationStride,
                              part.columns));
    return {};
  }

private:
  LoraFactor find(const SlotFactor &factor) const {
    const SlotMatrix matrix(factor);
    if (matrix.slot >= bySlot_.size() || !bySlot_[matrix.slot])
      return {};
    return bySlot_[matrix.slot]->findFactor(matrix.path, factor.isA, optionalPrefix_);
  }

  std::unique_ptr<WeightSource> base_;
  std::vector<std::optional<Adapter>> bySlot_;
  std::string optionalPrefix_;
};

void forEachFactor(const Artifact &artifact, auto visit) {
  for (const Weight &weight : artifact.weights)
    for (const WeightPiece &piece : weight.pieces)
      if (const std::optional<SlotFactor> factor = SlotFactor::parse(piece.tensor))
        visit(*factor, piece.storedShape);
}

} // namespace

int64_t adapterSlotsOf(const Artifact &artifact) {
  size_t last = 0;
  forEachFactor(artifact, [&](const SlotFactor &factor, const auto & /*shape*/) {
    last = std::max(last, SlotMatrix(factor).slot);
  });
  return static_cast<int64_t>(last);
}

Status checkIsPlainLora(const Adapter &adapter) {
  for (const auto &[path, module] : adapter.modules())
    if (module.magnitude || module.bias || module.isEmbedding || models::ExpertMatrix::parse(path))
      return fail("{} has {} on {}, so it cannot run beside other adapters",
                  adapter.folder().string(),
                  module.magnitude     ? "DoRA"
                  : module.bias        ? "lora_bias"
                  : module.isEmbedding ? "LoRA on an embedding"
                                       : "LoRA on a single expert",
                  path);
  return {};
}

std::vector<std::string> slotFlagsFor(std::span<const Adapter> adapters, int64_t slots) {
  int64_t rank = 1;
  std::set<std::string> targets;
  for (const Adapter &adapter : adapters) {
    std::set<std::string> own = adapter.targets();
    // Under this name, the experts' gate and up get twice the rank.
    const bool doubles = own.contains("experts.gate_proj");
    for (const auto &[path, module] : adapter.modules()) {
      const bool isDoubled = doubles && module.stack && path.ends_with("gate_up_proj");
      rank = std::max(rank, isDoubled ? ceilDiv(module.rank, int64_t{2}) : module.rank);
    }
    targets.merge(own);
  }
  return {fmt::format("--adapters={}", slots), fmt::format("--lora-rank={}", rank),
          fmt::format("--lora-targets={}", fmt::join(targets, ","))};
}

Status checkFitsSlots(const Adapter &adapter, const Artifact &artifact) {
  LLMC_TRY(checkIsPlainLora(adapter));
  struct Room {
    int64_t rank = 0, inputs = 0, outputs = 0, experts = 0;
    std::set<std::string> parts; ///< Of B.
  };
  std::map<const LoraModule *, Room> rooms;
  forEachFactor(artifact, [&](const SlotFactor &factor, const std::vector<int64_t> &shape) {
    if (factor.matrix > 0 || shape.size() != 2)
      return;
    const SlotMatrix matrix(factor);
    Room &room =
        rooms[adapter.findFactor(matrix.path, true, artifact.checkpoint.optionalPrefix).module];
    room.experts = matrix.experts;
    if (factor.isA)
      std::tie(room.rank, room.inputs) = std::pair(shape[0], shape[1]);
    else if (room.parts.insert(matrix.path).second)
      room.outputs += shape[0];
  });
  for (const auto &[path, module] : adapter.modules()) {
    const Room &room = rooms[&module];
    const auto half =
        room.parts.size() == 1 ? models::ExpertMatrix::parse(*room.parts.begin()) : std::nullopt;
    if (room.rank < module.rank || (half && half->parts() > 1))
      return fail(
          "the artifact has no room for {} of {}; if that is a linear module of this model other "
          "than its head, compile with {}",
          path, adapter.folder().string(),
          fmt::join(slotFlagsFor({&adapter, 1}, std::max<int64_t>(adapterSlotsOf(artifact), 1)),
                    " "));
    if (module.stack && module.stack->experts() != room.experts)
      return fail("{}: {} is for {} experts, but the model has {}", adapter.folder().string(), path,
                  module.stack->experts(), room.experts);
    if (room.inputs != module.a->shape[1] || room.outputs != module.b->shape[0])
      return fail("{}: {} is for a matrix of [{}, {}], but the model's is [{}, {}]; is this "
                  "another model's adapter?",
                  adapter.folder().string(), path, module.b->shape[0], module.a->shape[1],
                  room.outputs, room.inputs);
  }
  return {};
}

std::unique_ptr<WeightSource> makeSlotSource(std::unique_ptr<WeightSource> base,
                                             std::vector<std::optional<Adapter>> bySlot,
                                             const Artifact &artifact) {
  return std::make_unique<SlotSource>(std::move(base), std::move(bySlot),
                                      artifact.checkpoint.optionalPrefix);
}

} // namespace llmc
