#include "compiler/Transforms/Placement/Plan.h"

#include <map>

namespace llmc::placement {
namespace {

/// Tensors that no program names come last.
std::vector<int32_t> orderOfFirstUse(const Problem &problem) {
  std::vector<int32_t> order;
  std::vector<bool> seen(problem.tensors.size());
  const auto meet = [&](int32_t tensor) {
    if (!seen[tensor])
      order.push_back(tensor);
    seen[tensor] = true;
  };
  for (const std::vector<Work> &program : problem.programs)
    for (const Work &work : program)
      for (const Access &access : work.accesses)
        meet(access.tensor);
  for (int32_t tensor = 0; tensor < std::ssize(seen); ++tensor)
    meet(tensor);
  return order;
}

/// A tensor joins the latest pack of its kind if that has room left in its last chunk.
Plan pack(const Problem &problem, const std::vector<int32_t> &order, int64_t chunkBytes) {
  Plan plan{.chunkBytes = chunkBytes, .members = std::vector<Member>(order.size())};
  std::map<std::pair<DataType, WeightRole>, int32_t> latest;
  for (const int32_t index : order) {
    const Tensor &tensor = problem.tensors[index];
    const int64_t width = byteSize(tensor.type);
    const int64_t elements = roundUp(tensor.elements, kAlignment / width);
    const auto hasRoom = [&](const Pack &pack) {
      return (pack.elements + elements) * width <= roundUp(pack.bytes(kWeight), chunkBytes);
    };
    const auto [open, isFirst] = latest.try_emplace({tensor.type, tensor.role});
    if (isFirst || !hasRoom(plan.packs[open->second])) {
      open->second = static_cast<int32_t>(plan.packs.size());
      plan.packs.push_back({tensor.type, tensor.role});
    }
    int64_t &packed = plan.packs[open->second].elements;
    plan.members[index] = {open->second, packed};
    packed += elements;
  }
  return plan;
}

/// The store is packed tightly, and a copy moves only what is used. Chunks' tails cost the pool.
int64_t wasteOf(const Plan &plan) {
  int64_t waste = 0;
  for (const Pack &pack : plan.packs)
    for (const Array array : {kWeight, kGradient})
      waste += roundUp(pack.bytes(array), plan.chunkBytes) - pack.bytes(array);
  return waste;
}

} // namespace

Plan packTensors(const Problem &problem, int64_t leastBytes) {
  constexpr int64_t kCandidates = 256;
  const std::vector<int32_t> order = orderOfFirstUse(problem);
  const int64_t step = roundUp(ceilDiv(leastBytes, kCandidates), kAlignment);
  const int64_t first = roundUp(leastBytes, step);
  Plan best = pack(problem, order, first);
  int64_t leastWaste = wasteOf(best);
  for (int64_t bytes = first + step; bytes < 2 * leastBytes; bytes += step) {
    Plan candidate = pack(problem, order, bytes);
    if (const int64_t waste = wasteOf(candidate); waste < leastWaste) {
      leastWaste = waste;
      best = std::move(candidate);
    }
  }
  return best;
}

} // namespace llmc::placement
