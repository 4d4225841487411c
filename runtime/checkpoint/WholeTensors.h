// Puts stored tensors together again from the shares that ranks hold, and writes them on rank 0.
// The host holds a few megabytes at a time, or one matrix that must be transposed.
#pragma once

#include "runtime/artifact/Share.h"
#include "runtime/checkpoint/SafetensorsWriter.h"
#include "runtime/device/Device.h"

#include <functional>

namespace llmc {

/// One rank's part of a model in training.
struct HeldModel {
  const Artifact &artifact;
  Device &device;
  /// Of a master, a moment or a vector.
  std::function<DeviceAddress(const BufferRef &array)> address;
  int64_t rank = 0;
  /// On a mesh, from another rank to rank 0. Messages arrive in the order in which they were sent.
  std::function<void(std::span<const std::byte> message)> send;
  std::function<void(int64_t sender, std::vector<std::byte> &message)> receive;

  bool writes() const { return rank == 0; }
};

struct SavedTensor {
  std::string tensor; ///< As the recipe names it.
  std::string name;   ///< In the file.
  /// A vector that is read from its weight is saved as it is there, in f32.
  BufferRef::Space array = BufferRef::Space::Master;
};

/// The master of each tensor that learns, under its own name, sorted.
std::vector<SavedTensor> trainedTensors(const Artifact &artifact);

/// Writes `tensors` as the checkpoint stores them, so the file is the same on any mesh. Every rank
/// calls this with the same tensors and arrays. Only rank 0 looks at the names, `type` and `path`,
/// and adds the `copied` tensors, which are of float types.
Status writeWholeTensors(const HeldModel &model, const std::vector<SavedTensor> &tensors,
                         DataType type, const std::filesystem::path &path,
                         std::span<const StoredTensor *const> copied = {});

} // namespace llmc
