#include "test/runtime/engine/FakeExecutor.h"

#include "kernels/problems/CollectivePlans.h"
#include "test/runtime/engine/ToyModel.h"

#include <gtest/gtest.h>

namespace llmc::test {
namespace {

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

} // namespace

FakeExecutor::FakeExecutor(const FakeShape &shape)
    : device_(shape.defers, shape.fixedSizes, shape.ranks) {
  artifact_.mesh = shape.ranks.mesh();
  artifact_.target = shape.defers ? Target::Cuda : Target::Cpu;
  artifact_.vocabulary = kToyVocabulary;
  artifact_.maxBatch = shape.maxBatch;
  artifact_.maxSequenceLength = shape.maxLength;
  const std::vector<int64_t> contexts = multiplesUpTo(shape.bucketSize, shape.maxLength);
  const std::vector<int64_t> batches = multiplesUpTo(3, shape.maxBatch);
  artifact_.programs.push_back({Phase::Decode, batches, batches, contexts});
  for (const Phase phase : {Phase::Prefill, Phase::Score})
    artifact_.programs.push_back(
        {phase, multiplesUpTo(shape.bucketSize, shape.chunkTokens),
         shape.chunkSequences ? multiplesUpTo(3, shape.chunkSequences) : batches, contexts});
  if (shape.joinsReplicas) {
    const CollectiveProblem gather{CollectiveKind::AllGather, artifact_.mesh.axesNamed(kBatchAxis)};
    artifact_.routines.push_back(planCollective(gather, 0).routine);
    artifact_.programs.front().commands.emplace_back();
  }

  for (int buffer = 0; buffer < kStepBufferCount; ++buffer)
    offsets_[buffer + 1] =
        offsets_[buffer] + roundUp(artifact_.stepBufferBytes(static_cast<StepBuffer>(buffer)), 256);
  block_.resize(offsets_.back() / sizeof(uint64_t));
  const int64_t pages = shape.cacheTokens ? ceilDiv(shape.cacheTokens, kPageSize)
                                          : shape.maxBatch * artifact_.pagesPerBatchSlot();
  cache_.resize((1 + pages) * kPageSize);
}

DeviceAddress FakeExecutor::address(StepBuffer buffer) const {
  return reinterpret_cast<DeviceAddress>(block_.data()) + offsets_[static_cast<int>(buffer)];
}

int64_t FakeExecutor::cachePages() const { return std::ssize(cache_) / kPageSize; }

Status FakeExecutor::copyPage(int64_t destination, int64_t source) {
  ++pagesCopied;
  return device_.enqueue([this, destination, source] {
    std::copy_n(&cache_.at(source * kPageSize), kPageSize, &cache_.at(destination * kPageSize));
  });
}

StepSizes FakeExecutor::paddedSizes(Phase phase, const StepSizes &live) const {
  const Program &program = *artifact_.program(phase);
  const StepSizes bucket{bucketFor(program.tokenBuckets, live.tokens),
                         bucketFor(program.sequenceBuckets, live.sequences),
                         bucketFor(program.contextBuckets, live.context)};
  return device_.needsFixedSizes() ? bucket : live;
}

Status FakeExecutor::run(Phase phase, const StepSizes &padded) {
  if (std::ssize(steps) == failingStep)
    return fail("the device is lost");
  steps.push_back({phase, padded});
  return device_.enqueue([this, phase, padded] { execute(phase, padded); });
}

void FakeExecutor::checkLayout(Phase phase, const StepSizes &padded) const {
  const int32_t *starts = array(StepBuffer::Starts), *batchSlots = array(StepBuffer::BatchSlots);
  const int32_t *positions = array(StepBuffer::Positions);
  ASSERT_EQ(starts[0], 0);
  std::set<int32_t> taken;
  for (int64_t sequence = 0; sequence < padded.sequences; ++sequence) {
    const int32_t begin = starts[sequence], end = starts[sequence + 1];
    const SamplingSettings &settings = array<SamplingSettings>(StepBuffer::Settings)[sequence];
    ASSERT_TRUE(begin <= end && end <= padded.tokens);
    ASSERT_TRUE(phase != Phase::Decode || end - begin <= 1);
    ASSERT_EQ(array(StepBuffer::LastRows)[sequence], begin == end ? 0 : end - 1);
    ASSERT_TRUE(settings.batchSlot == -1
                    ? settings.repetitionPenalty == 1 && settings.temperature == 0
                    : begin < end && settings.batchSlot == batchSlots[begin]);
    ASSERT_TRUE(begin == end || taken.insert(batchSlots[begin]).second)
        << "two rows in one batch slot";
    for (int32_t row = begin; row < end; ++row)
      ASSERT_TRUE(batchSlots[row] == batchSlots[begin] && batchSlots[row] >= 0 &&
                  batchSlots[row] < artifact_.maxBatch &&
                  positions[row] == positions[begin] + row - begin &&
                  positions[row] < padded.context);
  }
  for (int64_t row = starts[padded.sequences]; row < padded.tokens; ++row)
    ASSERT_TRUE(batchSlots[row] == -1 && positions[row] == 0 &&
                array(StepBuffer::Tokens)[row] == 0 && array(StepBuffer::Targets)[row] == 0 &&
                array(StepBuffer::Slots)[row] < kPageSize);
}

void FakeExecutor::writeCache(const StepSizes &padded) {
  for (int64_t row = 0; row < padded.tokens; ++row) {
    int32_t token = array(StepBuffer::Tokens)[row];
    if (token < 0)
      token = array(StepBuffer::LastTokens)[-1 - token];
    const int32_t slot = array(StepBuffer::Slots)[row];
    cache_.at(slot) = toyCacheEntry(token, array(StepBuffer::Positions)[row]);
    highestPage = std::max<int64_t>(highestPage, slot / kPageSize);
    tokensRun += slot >= kPageSize;
  }
}

std::vector<float> FakeExecutor::logitsAt(int64_t row) const {
  const int32_t *pages = array(StepBuffer::BlockTable) +
                         array(StepBuffer::BatchSlots)[row] * artifact_.pagesPerBatchSlot();
  std::vector<uint64_t> entries(array(StepBuffer::Positions)[row] + 1);
  for (size_t at = 0; at < entries.size(); at += kPageSize)
    std::copy_n(&cache_.at(pages[at / kPageSize] * kPageSize),
                std::min<size_t>(kPageSize, entries.size() - at), &entries[at]);
  return toyLogits(entries);
}

void FakeExecutor::pick(int64_t sequence) {
  const SamplingSettings &settings = array<SamplingSettings>(StepBuffer::Settings)[sequence];
  if (settings.batchSlot < 0)
    return;
  uint32_t *bits = array<uint32_t>(StepBuffer::SeenTokens) + settings.batchSlot * kSeenWords;
  const bool penalizes = settings.repetitionPenalty != 1;
  std::set<int32_t> seen;
  for (int token = 0; penalizes && token < kToyVocabulary; ++token)
    if (bits[token / 32] >> token % 32 & 1)
      seen.insert(token);
  std::vector<Candidate> ranked =
      toySample(logitsAt(array(StepBuffer::LastRows)[sequence]), settings, seen);

  if (settings.candidates > 0) {
    ASSERT_LE(settings.candidates, kMaxCandidates);
    ranked.resize(settings.candidates, {-1});
    std::copy(ranked.begin(), ranked.end(),
              array<Candidate>(StepBuffer::Candidates) + sequence * kMaxCandidates);
    return;
  }
  const int32_t token = ranked.front().token;
  array(StepBuffer::Picked)[sequence] = array(StepBuffer::LastTokens)[settings.batchSlot] = token;
  if (penalizes)
    bits[token / 32] |= 1U << token % 32;
}

void FakeExecutor::execute(Phase phase, const StepSizes &padded) {
  ASSERT_NO_FATAL_FAILURE(checkLayout(phase, padded));
  writeCache(padded);
  if (phase == Phase::Score) {
    for (int64_t row = 0; row < array(StepBuffer::Starts)[padded.sequences]; ++row)
      array<float>(StepBuffer::Logprobs)[row] =
          logSoftmax(logitsAt(row)).at(array(StepBuffer::Targets)[row]);
    return;
  }
  for (int64_t sequence = 0; sequence < padded.sequences; ++sequence)
    pick(sequence);
}

} // namespace llmc::test
