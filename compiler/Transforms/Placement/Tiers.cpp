// Divides a budget between the packs that stay on the device and the pool for the others.
//
// A step uses its weights in a cycle, for which the fewest moves come from keeping a fixed part
// of them. So the pool gets only what hides the copies: room for one dispatch, and for the next.
#include "compiler/Transforms/Placement/Plan.h"

#include <bit>
#include <numeric>
#include <set>

namespace llmc::placement {
namespace {

/// A copy of this size reaches nearly the full rate of a PCIe link or a disk.
constexpr int64_t kEfficientChunkBytes = 4 << 20;
constexpr int64_t kLargestSliceBytes = 32 << 20;

/// Small enough that a streamed update needs no more of the pool than the backward pass does.
int64_t sliceElementsFor(const Problem &problem) {
  int64_t largest = 0;
  for (const Tensor &tensor : problem.tensors)
    largest = std::max(largest,
                       tensor.elements * byteSize(tensor.learns() ? DataType::F32 : tensor.type));
  const int64_t width = byteSize(DataType::F32);
  return roundUp(std::clamp(largest / 8, width, kLargestSliceBytes) / width, kAlignment);
}

bool anyLearns(const Problem &problem) {
  return std::ranges::any_of(problem.tensors, &Tensor::learns);
}

/// A plan whose tiers are being chosen.
class Draft {
public:
  Draft(const Problem &problem, int64_t leastChunkBytes)
      : plan_(packTensors(problem, leastChunkBytes)),
        settingsBytes_(anyLearns(problem) ? kSettingsBytes : 0), fixedBytes_(settingsBytes_),
        usersOf_(plan_.packs.size()) {
    plan_.sliceElements = sliceElementsFor(problem);
    std::set<Needs> distinct;
    for (const std::vector<Work> &program : problem.programs)
      for (const Work &work : program) {
        Needs needs;
        for (const Access &access : work.accesses)
          needs.emplace(plan_.members[access.tensor].pack, access.gradient ? kGradient : kWeight);
        distinct.insert(std::move(needs));
      }
    for (const Needs &needs : distinct) {
      for (const auto &[pack, array] : needs)
        usersOf_[pack].emplace_back(dispatchBytes_.size(), array);
      int64_t &bytes = dispatchBytes_.emplace_back();
      for (const auto &[pack, array] : needs)
        bytes += bytesInPassing(plan_.packs[pack], array);
      demands_.insert(bytes);
    }
    for (const Pack &pack : plan_.packs)
      demands_.insert(updateBytes(pack));
  }

  int64_t leastBytes() const { return fixedBytes_ + workingBytes(); }
  int64_t comfortableBytes() const { return fixedBytes_ + 2 * workingBytes(); }

  /// Weights come before gradients and optimizer state, since a step moves them more often. An
  /// adapter is small, and comes first whole.
  void keepWhatFits(int64_t budget) {
    const std::vector<int32_t> order = orderOfKeeping();
    const auto offer = [&](int32_t index, Tier tier) {
      const Tier before = plan_.packs[index].tier;
      setTier(index, std::max(before, tier));
      if (comfortableBytes() > budget)
        setTier(index, before);
    };
    for (int32_t index = 0; index < std::ssize(plan_.packs); ++index)
      if (plan_.packs[index].role == WeightRole::Adapter)
        offer(index, Tier::Device);
    for (const int32_t index : order)
      offer(index, plan_.packs[index].learns() ? Tier::Both : Tier::Device);
    for (const int32_t index : order)
      offer(index, Tier::Device);
  }

  /// The pool gets what is left of `budget`.
  Plan finish(int64_t budget) && {
    const int64_t chunks = (budget - fixedBytes_) / plan_.chunkBytes;
    plan_.storeBytes = plan_.firstChunkOffset = settingsBytes_;
    const auto take = [](int64_t &end, int64_t bytes) { return std::exchange(end, end + bytes); };
    for (Pack &pack : plan_.packs) {
      if (pack.tier == Tier::Both)
        pack.poolOffset = take(plan_.firstChunkOffset, pack.bytes(kWeight));
      for (int array = 0; array < kArrayCount && pack.tier != Tier::Device; ++array)
        pack.storeOffsets[array] = pack.has(Array(array))
                                       ? take(plan_.storeBytes, pack.bytes(Array(array)))
                                       : pack.storeOffsets[kWeight];
    }
    plan_.poolBytes = plan_.firstChunkOffset + chunks * plan_.chunkBytes;
    return std::move(plan_);
  }

private:
  using Needs = std::set<std::pair<int32_t, Array>>;

  /// Of the pool, while an array of the pack is in use.
  int64_t bytesInPassing(const Pack &pack, Array array) const {
    const bool passes = pack.tier == Tier::Store || (pack.tier == Tier::Both && array != kWeight);
    return passes ? roundUp(pack.bytes(array), plan_.chunkBytes) : 0;
  }

  /// Of the pool, for a slice of a streamed update.
  int64_t updateBytes(const Pack &pack) const {
    Pack slice = pack;
    slice.elements = std::min(pack.elements, plan_.sliceElements);
    return std::max(bytesInPassing(pack, kGradient), bytesInPassing(pack, kWeight) +
                                                         bytesInPassing(slice, kMaster) +
                                                         3 * bytesInPassing(slice, kGradient));
  }

  static int64_t keptBytes(const Pack &pack) {
    return pack.tier == Tier::Device ? pack.totalBytes()
           : pack.tier == Tier::Both ? pack.bytes(kWeight)
                                     : 0;
  }

  /// The most that any dispatch or update needs of the pool.
  int64_t workingBytes() const { return demands_.empty() ? 0 : *demands_.rbegin(); }

  /// Counts again only what the pack has a part in.
  void setTier(int32_t index, Tier tier) {
    const auto changeDemand = [&](int64_t from, int64_t to) {
      demands_.erase(demands_.find(from));
      demands_.insert(to);
      return to;
    };
    Pack &pack = plan_.packs[index];
    const Pack before = pack;
    pack.tier = tier;
    fixedBytes_ += keptBytes(pack) - keptBytes(before);
    changeDemand(updateBytes(before), updateBytes(pack));
    for (const auto &[dispatch, array] : usersOf_[index]) {
      int64_t &bytes = dispatchBytes_[dispatch];
      bytes =
          changeDemand(bytes, bytes + bytesInPassing(pack, array) - bytesInPassing(before, array));
    }
  }

  /// The largest first, since keeping them shrinks the pool. Equal ones are taken from all over the
  /// step, so that the copies that remain are spread evenly over its compute.
  std::vector<int32_t> orderOfKeeping() const {
    constexpr uint32_t kGoldenRatio = 0x9e3779b9;
    std::vector<int32_t> order(plan_.packs.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int32_t index) {
      return std::pair(-plan_.packs[index].bytes(kWeight), index * kGoldenRatio);
    });
    return order;
  }

  Plan plan_;
  int64_t settingsBytes_;
  int64_t fixedBytes_; ///< Those, and what packs keep on the device.
  std::vector<std::vector<std::pair<size_t, Array>>> usersOf_; ///< By pack: dispatches.
  std::vector<int64_t> dispatchBytes_; ///< Of the pool. Dispatches with equal needs count once.
  std::multiset<int64_t> demands_;     ///< Those, and each pack's updateBytes().
};

} // namespace

int64_t Plan::deviceBytes() const {
  int64_t bytes = poolBytes;
  for (const Pack &pack : packs)
    bytes += pack.tier == Tier::Device ? pack.totalBytes() : 0;
  return bytes;
}

int64_t residentBytes(const Problem &problem) {
  int64_t bytes = 0;
  for (const Tensor &tensor : problem.tensors) {
    const Pack alone{tensor.type, tensor.role, tensor.elements};
    for (int array = 0; array < kArrayCount; ++array)
      bytes += roundUp(alone.bytes(Array(array)), kAlignment);
  }
  return bytes;
}

int64_t leastBudget(const Problem &problem) { return Draft(problem, kAlignment).leastBytes(); }

Plan choosePlan(const Problem &problem) {
  const int64_t budget = problem.budgetBytes, least = leastBudget(problem);
  assert(budget >= least);
  // Larger chunks make fewer copies, but must neither dwarf a small model nor crowd a small budget.
  const int64_t allowed = std::min(budget, std::max(budget / 2, least + least / 16));
  constexpr uint64_t kLeastChunksInModel = 256;
  auto chunkBytes =
      static_cast<int64_t>(std::bit_floor(residentBytes(problem) / kLeastChunksInModel));
  chunkBytes = std::clamp(chunkBytes, kAlignment, kEfficientChunkBytes);
  Draft draft(problem, chunkBytes);
  while (draft.leastBytes() > allowed)
    draft = Draft(problem, chunkBytes /= 2);

  if (!problem.onlyWhatIsInUse)
    draft.keepWhatFits(budget);
  const int64_t taken =
      problem.onlyWhatIsInUse ? std::min(budget, draft.comfortableBytes()) : budget;
  Plan plan = std::move(draft).finish(taken);
  assignUpdates(problem, plan);
  return plan;
}

} // namespace llmc::placement
