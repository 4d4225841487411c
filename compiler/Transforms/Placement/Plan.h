// Where model data lives between its uses.
#pragma once

#include "compiler/Transforms/Placement/Problem.h"

namespace llmc::placement {

/// Numbered as AdamW's operands are.
enum Array : uint8_t { kWeight, kMaster, kGradient, kFirstMoment, kSecondMoment, kArrayCount };

inline constexpr int64_t kAlignment = 256;
/// When training, the pool starts with OptimizerSettings for the train step to add its squares to,
/// and the store with those of the pending update.
inline constexpr int64_t kSettingsBytes = kAlignment;

enum class Tier : uint8_t {
  Store,
  Both,   ///< The store has every array, and the pool keeps the weights too.
  Device, ///< Placement leaves its tensors alone.
};

/// Tensors of one type and role that move together, in as many whole chunks as they need. Their
/// gradients and optimizer state are laid out alike, so AdamW can run over a pack in one go.
struct Pack {
  DataType type = DataType::F32;
  WeightRole role = WeightRole::Frozen;
  int64_t elements = 0; ///< With padding, which is zero and stays so.
  Tier tier = Tier::Store;
  bool updatesOnHost = false;
  std::array<int64_t, kArrayCount> storeOffsets = {};
  int64_t poolOffset = 0; ///< With Tier::Both.

  bool learns() const { return role != WeightRole::Frozen; }
  /// A weight in f32 is its own master.
  bool has(Array array) const {
    return array == kWeight || (learns() && (array != kMaster || type != DataType::F32));
  }
  int64_t elementBytes(Array array) const {
    return byteSize(array == kWeight ? type : DataType::F32);
  }
  int64_t bytes(Array array) const { return has(array) ? elements * elementBytes(array) : 0; }
  int64_t totalBytes() const { return bytes(kWeight) + bytes(kMaster) + 3 * bytes(kGradient); }
};

struct Member {
  int32_t pack = 0;
  int64_t firstElement = 0;
};

struct Plan {
  int64_t chunkBytes = 0;
  std::vector<Pack> packs;     ///< In the order of their first use.
  std::vector<Member> members; ///< By tensor.
  /// The most elements of a pack whose optimizer state passes through the device at a time.
  int64_t sliceElements = 0;
  /// Chunks come and go in [firstChunkOffset, poolBytes) of the pool.
  int64_t firstChunkOffset = 0, poolBytes = 0;
  int64_t storeBytes = 0;

  const Pack &packOf(int32_t tensor) const { return packs[members[tensor].pack]; }
  /// Weights, gradients and optimizer state on the device.
  int64_t deviceBytes() const;
};

/// The packs of the chunk size from `leastBytes` to twice that which wastes the least of the pool.
/// Sets nothing else.
Plan packTensors(const Problem &problem, int64_t leastBytes);

/// What the model data takes if it all stays on the device.
int64_t residentBytes(const Problem &problem);
/// The least budget that choosePlan() can meet.
int64_t leastBudget(const Problem &problem);
/// The problem's budget must be at least that.
Plan choosePlan(const Problem &problem);

/// Gives each pack's update to the host or the device, whichever has it ready sooner.
void assignUpdates(const Problem &problem, Plan &plan);

} // namespace llmc::placement
