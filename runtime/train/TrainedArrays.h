// Moves the weights that learn, and the optimizer's state for them, to and from the device.
#pragma once

#include "runtime/checkpoint/Adapter.h"
#include "runtime/checkpoint/WholeTensors.h"
#include "runtime/executor/Executor.h"

namespace llmc {

/// Fills the LoRA factors and their masters from `adapter`, or with new ones if that is null.
Status loadFactors(Executor &executor, const Adapter *adapter, uint64_t seed);

/// What saving reads, with every update applied. It is good until the next step.
Result<HeldModel> settledModel(Executor &executor);

/// Writes the master and both moments of each tensor that learns, as safetensors in f32. They have
/// the tensor's own name and shape, so that they suit any mesh and any other flags of compile.
Status saveOptimizerState(const HeldModel &model, const std::filesystem::path &file);
/// Reads this rank's share of them, and rounds each weight from its master, as the update does.
Status loadOptimizerState(Executor &executor, const std::filesystem::path &file);

} // namespace llmc
