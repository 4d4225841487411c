#include "test/runtime/engine/FakeExecutor.h"

#include "kernels/cpu/plan/CpuPlans.h"
#include "runtime/artifact/TokenSets.h"
#include "test/runtime/engine/ToyModel.h"

#include <gtest/gtest.h>

namespace llmc::test {
namespace {

using enum StepRole;

constexpr int64_t kSeenWords = ceilDiv(kToyVocabulary, 32);

std::vector<int64_t> multiplesUpTo(int64_t step, int64_t last) {
  std::vector<int64_t> sizes;
  for (int64_t size = step; step > 0 && size < last; size += step)
    sizes.push_back(size);
  sizes.push_back(last);
  return sizes;
}

int64_t bucketFor(const std::vector<int64_t> &buckets, int64_t size) {
  const auto bucket = std::lower_bound(buckets.begin(), buckets.end(), size);
  EXPECT_NE(bucket, buckets.end()) << size << " is over the largest bucket";
  return bucket == buckets.end() ? size : *bucket;
}

Artifact describe(const FakeShape &shape, int64_t pageBytes) {
  Artifact artifact{.target = shape.defers ? Target::Cuda : Target::Cpu,
                    .vocabulary = kToyVocabulary,
                    .maxBatch = shape.maxBatch,
                    .maxSequenceLength = shape.maxLength,
                    .stateGroups = shape.groups,
                    .stepArrays = requiredStepArrays(),
                    .mesh = shape.ranks.mesh()};
  artifact.stepArrays.insert(artifact.stepArrays.end(), {{LastRows}, {TokensBefore}});
  for (int32_t group = 0; group < std::ssize(shape.groups); ++group) {
    const bool perSequence = shape.groups[group] == kPerSequence;
    artifact.states.push_back({group, DataType::F32, pageBytes});
    artifact.stepArrays.push_back({perSequence ? PreviousPages : CacheIndices, group});
    artifact.stepArrays.push_back({perSequence ? NextPages : BlockTable, group});
  }
  const std::vector<int64_t> contexts = multiplesUpTo(shape.bucketSize, shape.maxLength);
  const std::vector<int64_t> batches = multiplesUpTo(3, shape.maxBatch);
  artifact.programs.push_back({Phase::Decode, batches, batches, contexts});
  for (const Phase phase : {Phase::Score, Phase::Prefill})
    artifact.programs.push_back(
        {phase, multiplesUpTo(shape.bucketSize, shape.chunkTokens),
         shape.chunkSequences ? multiplesUpTo(3, shape.chunkSequences) : batches, contexts});
  artifact.programs.back().pickBuckets = multiplesUpTo(3, shape.maxBatch + shape.sparePicks);
  if (shape.joinsReplicas) {
    artifact.routines.push_back(planOnCpu(
        CollectiveProblem{CollectiveKind::AllGather, artifact.mesh.axesNamed(kBatchAxis)}));
    artifact.programs.front().commands.emplace_back();
  }
  return artifact;
}

} // namespace

FakeExecutor::FakeExecutor(const FakeShape &shape)
    : highestPages(shape.groups.size()), artifact_(describe(shape, kPageSize * sizeof(Cell))),
      plan_(artifact_), device_(shape.defers, shape.fixedSizes, shape.ranks),
      block_(plan_.stepArrays.bytes / sizeof(uint64_t)) {
  const int64_t pages = shape.cacheTokens ? 1 + pagesFor(shape.cacheTokens) : plan_.mostCachePages;
  for (const MemoryPlan::StatePool &pool : plan_.statePools)
    cells_.emplace_back(plan_.pagesOf(pool, pages) * kPageSize);
}

DeviceAddress FakeExecutor::address(const BufferRef &buffer) const {
  if (buffer.space == BufferRef::Space::State)
    return reinterpret_cast<DeviceAddress>(cells_.at(buffer.index).data());
  return reinterpret_cast<DeviceAddress>(block_.data()) + plan_.stepArrays.offsets.at(buffer.index);
}

std::vector<PoolSize> FakeExecutor::pools() const {
  std::vector<PoolSize> sizes(cells_.size());
  for (size_t group = 0; group < sizes.size(); ++group)
    sizes[group].pages = std::ssize(cells_[group]) / kPageSize;
  return sizes;
}

StepSizes FakeExecutor::paddedSizes(Phase phase, const StepSizes &live) const {
  const Program &program = *artifact_.program(phase);
  const StepSizes bucket{bucketFor(program.tokenBuckets, live.tokens),
                         bucketFor(program.sequenceBuckets, live.sequences),
                         bucketFor(program.contextBuckets, live.context),
                         phase == Phase::Prefill ? bucketFor(program.pickBuckets, live.picks) : 1};
  return device_.needsFixedSizes() ? bucket : live;
}

Status FakeExecutor::run(Phase phase, const StepSizes &padded) {
  if (std::ssize(steps) == failingStep)
    return fail("the device is lost");
  steps.push_back({phase, padded});
  return device_.enqueue([this, phase, padded] { execute(phase, padded); });
}

void FakeExecutor::checkLayout(Phase phase, const StepSizes &padded) const {
  const int32_t *starts = array(Starts), *slots = array(BatchSlots), *positions = array(Positions);
  ASSERT_EQ(starts[0], 0);
  std::set<int32_t> taken;
  for (int64_t sequence = 0; sequence < padded.sequences; ++sequence) {
    const int32_t begin = starts[sequence], end = starts[sequence + 1];
    ASSERT_TRUE(begin <= end && end <= padded.tokens);
    ASSERT_TRUE(phase != Phase::Decode || end - begin <= 1);
    ASSERT_EQ(array(LastRows)[sequence], begin == end ? 0 : end - 1);
    ASSERT_TRUE(begin == end || taken.insert(slots[begin]).second) << "two runs in one batch slot";
    for (int32_t row = begin; row < end; ++row)
      ASSERT_TRUE(slots[row] == slots[begin] && slots[row] >= 0 &&
                  slots[row] < artifact_.maxBatch && array(TokensBefore)[row] == row - begin &&
                  positions[row] == positions[begin] + row - begin &&
                  positions[row] < padded.context);
  }
  for (int64_t row = starts[padded.sequences]; row < padded.tokens; ++row) {
    ASSERT_TRUE(slots[row] == -1 && positions[row] == 0 && array(Tokens)[row] == 0 &&
                array(Targets)[row] == 0 && array(TokensBefore)[row] == 0);
    for (size_t group = 0; group < cells_.size(); ++group)
      ASSERT_EQ(array(isPerSequence(group) ? PreviousPages : CacheIndices, group)[row], 0);
  }
}

/// Kernels run a step's sequences in any order, so none may write a page that any reads or writes.
void FakeExecutor::checkPagesOfSequences(size_t group, const StepSizes &padded) const {
  const int32_t *starts = array(Starts), *previous = array(PreviousPages, group);
  std::set<int32_t> pages(previous, previous + padded.tokens);
  for (int64_t sequence = 0; sequence < padded.sequences; ++sequence) {
    const int32_t next = array(NextPages, group)[sequence];
    ASSERT_TRUE(starts[sequence] == starts[sequence + 1] ? next == 1
                                                         : next > 1 && pages.insert(next).second);
    for (int32_t row = starts[sequence]; row < starts[sequence + 1]; ++row)
      ASSERT_EQ(previous[row], previous[starts[sequence]]);
  }
}

const FakeExecutor::Cell &FakeExecutor::cellAt(size_t group, int64_t row, int64_t position) const {
  const int32_t *pages =
      array(BlockTable, group) + array(BatchSlots)[row] * artifact_.pagesPerBatchSlot();
  return cells_[group].at(int64_t{pages[position / kPageSize]} * kPageSize + position % kPageSize);
}

uint64_t FakeExecutor::stateBefore(size_t group, int64_t row) const {
  if (isPerSequence(group))
    return cells_[group].at(int64_t{array(PreviousPages, group)[row]} * kPageSize).state;
  const int64_t position = array(Positions)[row];
  return position == 0 ? 0 : cellAt(group, row, position - 1).state;
}

void FakeExecutor::write(size_t group, int64_t index, const Cell &cell) {
  cells_[group].at(index) = cell;
  highestPages[group] = std::max(highestPages[group], index / kPageSize);
}

std::vector<uint64_t> FakeExecutor::advance(const StepSizes &padded) {
  std::vector<uint64_t> states;
  for (int64_t sequence = 0; sequence < padded.sequences; ++sequence) {
    const int64_t begin = array(Starts)[sequence], end = array(Starts)[sequence + 1];
    Cell cell{0, begin < end ? stateBefore(0, begin) : 0};
    for (size_t group = 1; begin < end && group < cells_.size(); ++group)
      EXPECT_EQ(stateBefore(group, begin), cell.state) << "in group " << group;
    if (nanToken >= 0 && std::count(array(Tokens) + begin, array(Tokens) + end, nanToken) > 0)
      cell.state = kToyNan;
    for (int64_t row = begin; row < end; ++row, ++tokensRun) {
      const int32_t given = array(Tokens)[row];
      cell.token = given < 0 ? array(LastTokens)[-1 - given] : given;
      states.push_back(cell.state = toyStateAfter(cell.state, cell.token, array(Positions)[row]));
      for (size_t group = 0; group < cells_.size(); ++group)
        write(group,
              isPerSequence(group) ? array(NextPages, group)[sequence] * kPageSize
                                   : array(CacheIndices, group)[row],
              cell);
    }
  }
  return states;
}

/// Once the whole step is written, every position in sight must still follow from the one before.
void FakeExecutor::checkWhatRowsRead(size_t group, int64_t begin, int64_t end,
                                     uint64_t lastState) const {
  const int64_t window = artifact_.stateGroups[group].window;
  int64_t position = window ? std::max<int64_t>(array(Positions)[begin] + 1 - window, 0) : 0;
  uint64_t state = position == 0 ? 0 : cellAt(group, begin, position++).state;
  for (; position <= array(Positions)[end - 1]; ++position)
    state = toyStateAfter(state, cellAt(group, begin, position).token, position);
  ASSERT_TRUE(state == lastState || lastState == kToyNan) << "in group " << group;
}

void FakeExecutor::pick(int64_t index, int64_t row, uint64_t state) {
  const SamplingSettings &settings = array<SamplingSettings>(Settings)[index];
  const int32_t slot = settings.batchSlot;
  const TokenSets sets(artifact_);
  ASSERT_TRUE(slot == -1 || slot == array(BatchSlots)[row] ||
              (slot >= sets.firstSpare && slot < sets.end));
  const bool penalizes = slot >= 0 && settings.repetitionPenalty != 1;
  uint32_t *bits = array<uint32_t>(SeenTokens) + std::max(slot, 0) * kSeenWords;
  std::set<int32_t> seen;
  for (int token = 0; penalizes && token < kToyVocabulary; ++token)
    if (bits[token / 32] >> token % 32 & 1)
      seen.insert(token);
  const std::vector<float> logits = toyLogits(state);
  std::vector<Candidate> ranked = toySample(logits, settings, seen);

  Candidate *candidates = array<Candidate>(Candidates) + index * kMaxCandidates;
  const bool errs = errsOnceIn > 0 && state % errsOnceIn == 0;
  const int32_t token = array(Picked)[index] = (ranked.front().token + errs) % kToyVocabulary;
  if (state == kToyNan)
    array(Picked)[index] = kNotFinite;
  if (settings.candidates > 0) {
    ASSERT_LE(settings.candidates, kMaxCandidates);
    ranked.resize(settings.candidates, {-1});
    std::ranges::copy(ranked, candidates);
    return;
  }
  if (settings.reportsLogprob)
    *candidates = {token, logSoftmax(logits)[token]};
  if (slot >= 0)
    array(LastTokens)[slot] = token;
  if (penalizes)
    bits[token / 32] |= 1U << token % 32;
}

void FakeExecutor::execute(Phase phase, const StepSizes &padded) {
  ASSERT_NO_FATAL_FAILURE(checkLayout(phase, padded));
  const std::vector<uint64_t> states = advance(padded);
  const int32_t *starts = array(Starts);
  for (size_t group = 0; group < cells_.size(); ++group) {
    if (isPerSequence(group)) {
      checkPagesOfSequences(group, padded);
      continue;
    }
    for (int64_t sequence = 0; sequence < padded.sequences; ++sequence)
      if (const int32_t end = starts[sequence + 1]; starts[sequence] < end)
        checkWhatRowsRead(group, starts[sequence], end, states[end - 1]);
  }
  if (phase == Phase::Score)
    for (size_t row = 0; row < states.size(); ++row)
      array<float>(Logprobs)[row] = logSoftmax(toyLogits(states[row])).at(array(Targets)[row]);
  else if (phase == Phase::Decode)
    for (size_t row = 0; row < states.size(); ++row)
      pick(row, row, states[row]);
  else
    for (int64_t index = 0; !states.empty() && index < padded.picks; ++index)
      pick(index, array(PickRows)[index], states.at(array(PickRows)[index]));
}

} // namespace llmc::test
