// Loads adapters into an artifact's slots, where they run beside the weights as they did in
// training.
#pragma once

#include "runtime/checkpoint/Adapter.h"

namespace llmc {

/// Those besides slot 0, which serves the requests that name no adapter.
int64_t adapterSlotsOf(const Artifact &artifact);

/// Fails unless it is only factors on matmuls. The tensors that it replaces are not looked at.
Status checkIsPlainLora(const Adapter &adapter);

/// The same, and the artifact must have room for each factor. The error says what to compile with.
Status checkFitsSlots(const Adapter &adapter, const Artifact &artifact);

/// The flags of `llmc compile` that make room for these, and for `slots` adapters.
std::vector<std::string> slotFlagsFor(std::span<const Adapter> adapters, int64_t slots);

/// Adds the slots' factors to `base`. Each adapter must fit, and a slot without one is zero.
std::unique_ptr<WeightSource> makeSlotSource(std::unique_ptr<WeightSource> base,
                                             std::vector<std::optional<Adapter>> bySlot,
                                             const Artifact &artifact);

} // namespace llmc
