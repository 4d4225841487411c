#include "runtime/step/StepBuilder.h"

namespace llmc {
namespace {

constexpr SamplingSettings kNoPick{
    .batchSlot = -1, .topP = 1, .repetitionPenalty = 1, .minKept = 1};

/// Sending this many needless bytes takes about as long as starting one more copy.
constexpr int64_t kBytesWorthACopy = 32 << 10;

void merge(std::vector<ByteRange> &ranges, int64_t widestGap) {
  std::sort(ranges.begin(), ranges.end());
  size_t kept = 0;
  for (const ByteRange range : ranges) {
    if (kept > 0 && range.begin - ranges[kept - 1].end <= widestGap)
      ranges[kept - 1].end = range.end;
    else
      ranges[kept++] = range;
  }
  ranges.resize(kept);
}

} // namespace

StepBuilder::StepBuilder(const Executor &executor, bool fitsPrefill)
    : artifact_(executor.artifact()), layout_(executor), fitsPrefill_(fitsPrefill),
      image_(layout_.bytes()), sentBans_(artifact_.maxBatch) {}

template <typename T>
std::span<T> StepBuilder::array(StepBuffer buffer) {
  const int64_t next = layout_.offset(static_cast<StepBuffer>(static_cast<int>(buffer) + 1));
  const size_t bytes = std::min(next, layout_.bytes()) - layout_.offset(buffer);
  return {reinterpret_cast<T *>(image_.data() + layout_.offset(buffer)), bytes / sizeof(T)};
}

int64_t StepBuilder::room(Phase phase) const {
  const Program &program = *artifact_.program(phase);
  if (sizes().sequences >= program.sequenceBuckets.back())
    return 0;
  if (phase == Phase::Decode)
    return sizes().tokens == sizes().sequences && !fitsPrefill_ ? 1 : 0;
  return std::max<int64_t>(program.tokenBuckets.back() - sizes().tokens, 0);
}

bool StepBuilder::decodes() const {
  return sizes().tokens == sizes().sequences &&
         sizes().sequences <= artifact_.program(Phase::Decode)->sequenceBuckets.back();
}

void StepBuilder::add(const StepRow &row) {
  assert(row.begin < row.end && row.end <= std::ssize(row.tokens) + 1);
  StepSizes &sizes = open_.sizes;
  const int64_t index = sizes.sequences++, known = std::ssize(row.tokens);
  sizes.context = std::max(sizes.context, row.end);

  array<int32_t>(StepBuffer::Starts)[index] = sizes.tokens;
  for (int64_t position = row.begin; position < row.end; ++position) {
    const auto write = [&](StepBuffer buffer, int32_t value) {
      array<int32_t>(buffer)[sizes.tokens] = value;
    };
    write(StepBuffer::Tokens, position < known ? row.tokens[position] : -1 - row.batchSlot);
    write(StepBuffer::Positions, position);
    write(StepBuffer::BatchSlots, row.batchSlot);
    write(StepBuffer::Slots, row.pages[position / kPageSize] * kPageSize + position % kPageSize);
    write(StepBuffer::Targets, position + 1 < known ? row.tokens[position + 1] : 0);
    ++sizes.tokens;
  }
  array<int32_t>(StepBuffer::LastRows)[index] = sizes.tokens - 1;
  array<SamplingSettings>(StepBuffer::Settings)[index] = row.pick.value_or(kNoPick);

  if (row.pick && row.pick->candidates > 0) {
    if (open_.beamRowsEnd == 0)
      open_.firstBeamRow = index;
    open_.beamRowsEnd = index + 1;
  } else if (row.pick) {
    open_.picksTokens = true;
  }
  updateBlockTable(row);
  if (!row.seenTokens.empty())
    std::ranges::copy(row.seenTokens, changeTokenSet(row.batchSlot).begin());
  if (!row.bans.empty())
    array<SamplingSettings>(StepBuffer::Settings)[index].bans = writeBans(row);
}

void StepBuilder::updateBlockTable(const StepRow &row) {
  const std::span table = array<int32_t>(StepBuffer::BlockTable);
  const auto entries = table.begin() + row.batchSlot * artifact_.pagesPerBatchSlot();
  const auto [page, entry] = std::mismatch(row.pages.begin(), row.pages.end(), entries);
  if (page == row.pages.end())
    return;
  const auto end = std::copy(page, row.pages.end(), entry);
  changedInputs_.push_back(
      layout_.rangeOf<int32_t>(StepBuffer::BlockTable, entry - table.begin(), end - table.begin()));
}

std::span<uint32_t> StepBuilder::changeTokenSet(int64_t index) {
  const int64_t words = ceilDiv(artifact_.vocabulary, 32), first = index * words;
  changedSeenTokens_.push_back(
      layout_.rangeOf<uint32_t>(StepBuffer::SeenTokens, first, first + words));
  return array<uint32_t>(StepBuffer::SeenTokens).subspan(first, words);
}

int32_t StepBuilder::writeBans(const StepRow &row) {
  const auto index = static_cast<int32_t>(artifact_.maxBatch + row.batchSlot);
  if (std::vector<int32_t> &sent = sentBans_[row.batchSlot]; !std::ranges::equal(sent, row.bans)) {
    sent.assign(row.bans.begin(), row.bans.end());
    const std::span banned = changeTokenSet(index);
    std::ranges::fill(banned, 0);
    for (const int32_t token : row.bans)
      banned[token / 32] |= 1U << (token % 32);
  }
  return index;
}

void StepBuilder::pad(const StepSizes &padded) {
  const auto fill = [&]<typename T>(StepBuffer buffer, int64_t begin, int64_t end, T value) {
    std::ranges::fill(array<T>(buffer).subspan(begin, end - begin), value);
    changedInputs_.push_back(layout_.rangeOf<T>(buffer, 0, end));
  };
  const StepSizes &live = sizes();
  for (const StepBuffer buffer :
       {StepBuffer::Tokens, StepBuffer::Positions, StepBuffer::Slots, StepBuffer::Targets})
    fill(buffer, live.tokens, padded.tokens, 0);
  fill(StepBuffer::BatchSlots, live.tokens, padded.tokens, -1);
  fill(StepBuffer::Starts, live.sequences, padded.sequences + 1, static_cast<int32_t>(live.tokens));
  fill(StepBuffer::LastRows, live.sequences, padded.sequences, 0);
  fill(StepBuffer::Settings, live.sequences, padded.sequences, kNoPick);
}

std::array<ByteRange, 2> StepBuilder::outputs(Phase phase) const {
  if (phase == Phase::Score)
    return {layout_.rangeOf<float>(StepBuffer::Logprobs, 0, sizes().tokens)};
  return {
      layout_.rangeOf<int32_t>(StepBuffer::Picked, 0, open_.picksTokens ? sizes().sequences : 0),
      layout_.rangeOf<Candidate>(StepBuffer::Candidates, open_.firstBeamRow * kMaxCandidates,
                                 open_.beamRowsEnd * kMaxCandidates)};
}

void StepBuilder::finish(Phase phase, const StepSizes &padded, Message &message) {
  pad(padded);
  append(message, StepOrder{phase, padded, outputs(phase), std::ssize(pageCopies_)});
  for (const PageCopy &copy : pageCopies_)
    append(message, copy);
  merge(changedInputs_, kBytesWorthACopy);
  // Only the device knows the other batch slots' rows, so these span no gaps.
  merge(changedSeenTokens_, 0);
  for (const std::vector<ByteRange> *ranges : {&changedInputs_, &changedSeenTokens_})
    for (const ByteRange &range : *ranges)
      appendToPatch(message, range, image_.data());
  startStep();
}

StepResults StepBuilder::read(std::span<const std::byte> reply) {
  size_t logprobs = 0;
  while (!reply.empty())
    if (const ByteRange range = applyFromPatch(reply, image_.data());
        range.begin == layout_.offset(StepBuffer::Logprobs))
      logprobs = range.size() / sizeof(float);
  return {array<int32_t>(StepBuffer::Picked), array<Candidate>(StepBuffer::Candidates),
          array<float>(StepBuffer::Logprobs).first(logprobs)};
}

void StepBuilder::startStep() {
  open_ = {};
  pageCopies_.clear();
  changedInputs_.clear();
  changedSeenTokens_.clear();
}

void StepBuilder::reset() {
  startStep();
  std::ranges::fill(array<int32_t>(StepBuffer::BlockTable), 0);
  std::ranges::fill(sentBans_, std::vector<int32_t>());
}

} // namespace llmc
