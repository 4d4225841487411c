// Lists what a program does with offloaded data, the optimizer's work included.
#include "compiler/Transforms/Placement/Residency.h"

namespace llmc::placement {
namespace {

class TaskList {
public:
  /// Blocks 2n and 2n + 1 are the weights and the gradients of pack n.
  explicit TaskList(const Plan &plan) : plan_(plan), updated_(plan.packs.size()) {
    for (const Pack &pack : plan.packs) {
      blocks_.push_back(
          {.storeOffset = pack.storeOffsets[kWeight],
           .bytes = pack.bytes(kWeight),
           .keptAt = pack.tier == Tier::Both ? std::optional(pack.poolOffset) : std::nullopt,
           .writesBack = !pack.updatesOnHost});
      blocks_.push_back({.storeOffset = pack.storeOffsets[kGradient],
                         .bytes = pack.bytes(kGradient),
                         .startsAtZero = true});
    }
  }

  void addWork(const Problem &problem, const Work &work, int32_t index) {
    Task task{.kind = Step::Kind::Work, .index = index};
    for (const Access &access : work.accesses)
      task.operands.push_back(operandFor(problem, access));
    tasks_.push_back(std::move(task));
  }

  void addSquareSum(const Problem &problem, int32_t tensor) {
    if (!problem.tensors[tensor].learns() || plan_.packOf(tensor).tier == Tier::Device)
      return;
    Operand gradient = operandFor(problem, {tensor, /*gradient=*/true});
    gradient.written = false;
    tasks_.push_back({.kind = Step::Kind::SquareSum, .index = tensor, .operands = {gradient}});
  }

  /// Only the first call for a pack adds anything.
  void addUpdate(int32_t index, When when) {
    const Pack &pack = plan_.packs[index];
    if (!pack.learns() || pack.tier == Tier::Device || updated_[index])
      return;
    updated_[index] = true;
    if (pack.updatesOnHost)
      return addHostUpdate(index, when);
    const int64_t slices = ceilDiv(pack.elements, plan_.sliceElements);
    const int64_t most = roundUp(ceilDiv(pack.elements, slices), kAlignment);
    for (int64_t first = 0; first < pack.elements; first += most)
      addStreamedUpdate(index, first, std::min(most, pack.elements - first), when);
  }

  void addOtherUpdates(When when) {
    for (int32_t pack = 0; pack < std::ssize(plan_.packs); ++pack)
      addUpdate(pack, when);
  }

  Streams finish() && {
    Streams streams = placeBlocks(blocks_, std::move(tasks_), plan_);
    addEvents(streams);
    return streams;
  }

private:
  Operand operandFor(const Problem &problem, const Access &access) const {
    const auto [index, firstElement] = plan_.members[access.tensor];
    const Pack &pack = plan_.packs[index];
    if (pack.tier == Tier::Device)
      return {};
    const int64_t width = pack.elementBytes(access.gradient ? kGradient : kWeight);
    return {2 * index + (access.gradient ? 1 : 0), firstElement * width,
            problem.tensors[access.tensor].elements * width, access.gradient};
  }

  void addHostUpdate(int32_t index, When when) {
    const Pack &pack = plan_.packs[index];
    for (int64_t first = 0; first < pack.elements; first += kMostUpdatedElements) {
      const int64_t elements = std::min(kMostUpdatedElements, pack.elements - first);
      Task &task = tasks_.emplace_back(Task{Step::Kind::AdamW, kHostStream, when, index});
      for (int array = 0; array < kArrayCount; ++array) {
        const int64_t width = pack.elementBytes(Array(array));
        task.operands.push_back(
            {Operand::kInStore, pack.storeOffsets[array] + first * width, elements * width, true});
      }
    }
    if (pack.tier == Tier::Both)
      tasks_.push_back(
          {.kind = Step::Kind::Copy,
           .stream = kLoadStream,
           .when = when,
           .operands = {{Operand::kInStore, pack.storeOffsets[kWeight], pack.bytes(kWeight)},
                        {2 * index, 0, pack.bytes(kWeight), true}}});
  }

  /// The weights are updated where the forward pass is about to read them.
  void addStreamedUpdate(int32_t index, int64_t first, int64_t elements, When when) {
    const Pack &pack = plan_.packs[index];
    const int64_t narrow = pack.elementBytes(kWeight), wide = pack.elementBytes(kMaster);
    Task task{Step::Kind::AdamW, kUpdateStream, when, index};
    task.operands.assign(kArrayCount, {2 * index, first * narrow, elements * narrow, true});
    for (const Array array : {kMaster, kGradient, kFirstMoment, kSecondMoment}) {
      if (!pack.has(array))
        continue;
      task.operands[array] = {static_cast<int32_t>(blocks_.size()), 0, elements * wide, true};
      blocks_.push_back({.storeOffset = pack.storeOffsets[array] + first * wide,
                         .bytes = elements * wide,
                         .when = when,
                         .writesBack = array != kGradient});
    }
    tasks_.push_back(std::move(task));
  }

  const Plan &plan_;
  std::vector<Block> blocks_;
  std::vector<Task> tasks_;
  std::vector<bool> updated_; ///< By pack.
};

/// For each dispatch, the tensors whose gradients are whole after it.
std::vector<std::vector<int32_t>> findFinishedGradients(const Problem &problem) {
  const std::vector<Work> &program = problem.programs.front();
  std::vector<size_t> lastWrites(problem.tensors.size(), program.size() - 1);
  for (size_t index = 0; index < program.size(); ++index)
    for (const Access &access : program[index].accesses)
      if (access.gradient)
        lastWrites[access.tensor] = index;
  std::vector<std::vector<int32_t>> finished(program.size());
  for (int32_t tensor = 0; tensor < std::ssize(lastWrites); ++tensor)
    finished[lastWrites[tensor]].push_back(tensor);
  return finished;
}

} // namespace

Streams scheduleProgram(const Problem &problem, const Plan &plan, size_t program) {
  const std::vector<Work> &works = problem.programs[program];
  TaskList tasks(plan);
  if (program > 0 || works.empty()) {
    for (int32_t index = 0; index < std::ssize(works); ++index)
      tasks.addWork(problem, works[index], index);
    return std::move(tasks).finish();
  }

  const std::vector<std::vector<int32_t>> finished = findFinishedGradients(problem);
  for (int32_t index = 0; index < std::ssize(works); ++index) {
    for (const Access &access : works[index].accesses)
      tasks.addUpdate(plan.members[access.tensor].pack, When::UpdatePending);
    if (index + 1 == std::ssize(works))
      tasks.addOtherUpdates(When::UpdatePending);
    tasks.addWork(problem, works[index], index);
    // Every pass does this while the gradient is at hand, and the last one's sum counts.
    for (const int32_t tensor : finished[index])
      tasks.addSquareSum(problem, tensor);
  }
  return std::move(tasks).finish();
}

Streams scheduleSettling(const Plan &plan) {
  TaskList tasks(plan);
  tasks.addOtherUpdates(When::Always);
  return std::move(tasks).finish();
}

} // namespace llmc::placement
