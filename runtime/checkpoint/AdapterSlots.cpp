#include "runtime/checkpoint/AdapterSlots.h"

#include "runtime/artifact/SlotFactor.h"
#include "runtime/checkpoint/Convert.h"

#include <fmt/format.h>

#include <set>

namespace llmc {
namespace {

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
    const LoraModule *module = find(*factor);
    if (!module)
      return {};
    // A lower rank than the slot's leaves the rest zero.
    const StoredTensor &stored = factor->isA ? *module->a : *module->b;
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
  const LoraModule *find(const SlotFactor &factor) const {
    if (factor.slot >= bySlot_.size() || !bySlot_[factor.slot])
      return nullptr;
    return bySlot_[factor.slot]->findModule(std::string(factor.module), optionalPrefix_);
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
    last = std::max(last, factor.slot);
  });
  return static_cast<int64_t>(last);
}

Status checkIsPlainLora(const Adapter &adapter) {
  for (const auto &[path, module] : adapter.modules())
    if (module.magnitude || module.bias || module.isEmbedding)
      return fail("{} has {} on {}, so it cannot run beside other adapters",
                  adapter.folder().string(),
                  module.magnitude ? "DoRA"
                  : module.bias    ? "lora_bias"
                                   : "LoRA on an embedding",
                  path);
  return {};
}

std::vector<std::string> slotFlagsFor(std::span<const Adapter> adapters, int64_t slots) {
  int64_t rank = 1;
  std::set<std::string> targets;
  for (const Adapter &adapter : adapters)
    for (const auto &[path, module] : adapter.modules()) {
      rank = std::max(rank, module.a->shape[0]);
      targets.insert(path.substr(path.rfind('.') + 1));
    }
  return {fmt::format("--adapters={}", slots), fmt::format("--lora-rank={}", rank),
          fmt::format("--lora-targets={}", fmt::join(targets, ","))};
}

Status checkFitsSlots(const Adapter &adapter, const Artifact &artifact) {
  LLMC_TRY(checkIsPlainLora(adapter));
  std::map<std::pair<const LoraModule *, bool>, std::vector<int64_t>> shapes;
  forEachFactor(artifact, [&](const SlotFactor &factor, const std::vector<int64_t> &shape) {
    const std::string path(factor.module);
    shapes[{adapter.findModule(path, artifact.checkpoint.optionalPrefix), factor.isA}] = shape;
  });
  for (const auto &[path, module] : adapter.modules()) {
    const std::vector<int64_t> &a = shapes[{&module, true}], &b = shapes[{&module, false}];
    if (a.size() != 2 || b.size() != 2 || a[0] < module.a->shape[0])
      return fail(
          "the artifact has no room for {} of {}; if that is a linear module of this model other "
          "than its head, compile with {}",
          path, adapter.folder().string(),
          fmt::join(slotFlagsFor({&adapter, 1}, std::max<int64_t>(adapterSlotsOf(artifact), 1)),
                    " "));
    if (a[1] != module.a->shape[1] || b[0] != module.b->shape[0])
      return fail("{}: {} is for a matrix of [{}, {}], but the model's is [{}, {}]; is this "
                  "another model's adapter?",
                  adapter.folder().string(), path, module.b->shape[0], module.a->shape[1], b[0],
                  a[1]);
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
