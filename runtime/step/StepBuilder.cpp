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

Pick StepResults::at(const ResultPlace &place, int64_t index, int64_t count) const {
  const int64_t token = place.endToken - count + index;
  if (phase == Phase::Score)
    return {.logprob = logprobs[token]};
  const int64_t row = phase == Phase::Decode ? token : place.firstPick + index;
  const std::span own(candidates + row * kMaxCandidates, kMaxCandidates);
  return {picked[row], own.front().score, own};
}

StepBuilder::StepBuilder(const Executor &executor, bool fitsPrefill)
    : artifact_(executor.artifact()), layout_(executor), sets_(artifact_),
      fitsPrefill_(fitsPrefill), image_(layout_.bytes()), sentBans_(artifact_.maxBatch),
      nextSpareSet_(sets_.firstSpare) {}

int64_t StepBuilder::roomInDecode() const {
  return sizes_.tokens == sizes_.sequences && sizes_.sequences < artifact_.maxBatch &&
         !fitsPrefill_;
}

int64_t StepBuilder::room(Phase phase) const {
  const StepSizes most = artifact_.program(phase)->largestStep();
  const int64_t tokens = sizes_.sequences < most.sequences ? most.tokens - sizes_.tokens : 0;
  return std::max(tokens, phase == Phase::Prefill ? roomInDecode() : 0);
}

int64_t StepBuilder::roomForPicks() const {
  return std::max(artifact_.program(Phase::Prefill)->largestStep().picks - sizes_.picks,
                  roomInDecode());
}

bool StepBuilder::decodes() const { return sizes_.tokens == sizes_.sequences; }

template <typename Value>
void StepBuilder::write(StepRole role, size_t group, int64_t first, int64_t count, Value value) {
  if (!layout_.has(role, group))
    return;
  int32_t *elements = array(role, group) + first;
  for (int64_t index = 0; index < count; ++index)
    elements[index] = static_cast<int32_t>(value(index));
}

ResultPlace StepBuilder::add(const StepRun &run) {
  using enum StepRole;
  const int64_t begin = run.state.runBegin, count = run.state.length - begin;
  const int64_t first = sizes_.tokens, known = std::ssize(run.tokens);
  assert(count > 0 && begin + count <= known + 1 && std::ssize(run.plan.picks) <= count);
  write(Tokens, 0, first, count, [&](int64_t at) {
    return begin + at < known ? run.tokens[begin + at] : -1 - run.batchSlot;
  });
  write(Targets, 0, first, count,
        [&](int64_t at) { return begin + at + 1 < known ? run.tokens[begin + at + 1] : 0; });
  write(Positions, 0, first, count, [&](int64_t at) { return begin + at; });
  write(TokensBefore, 0, first, count, [](int64_t at) { return at; });
  write(Adapters, 0, first, count, [&](int64_t) { return run.adapter; });
  write(BatchSlots, 0, first, count, [&](int64_t) { return run.batchSlot; });
  write(Starts, 0, sizes_.sequences, 1, [&](int64_t) { return first; });
  write(LastRows, 0, sizes_.sequences, 1, [&](int64_t) { return first + count - 1; });
  for (size_t group = 0; group < run.state.pages.size(); ++group)
    writePages(run, group);

  const auto &[picks, last, earlier] = run.plan;
  auto row = static_cast<int32_t>(first + count - std::ssize(picks));
  for (const SamplingSettings &settings : picks)
    picks_.emplace_back(PendingPick{row++, settings}).settings.batchSlot = -1;
  if (!picks.empty())
    filterLastPick(run, picks_.back().settings);
  for (size_t index = 0; index < earlier.size(); ++index) {
    SamplingSettings &settings = picks_[sizes_.picks + index].settings;
    filterEarlierPick(earlier[index], settings);
    if (const std::span biases = earlier[index].biases; biases.data() == last.biases.data()) {
      settings.biases = picks_.back().settings.biases;
      settings.biasCount = picks_.back().settings.biasCount;
    } else if (!biases.empty()) {
      writeBiases(biases, takeSpareSets(sets_.rowsForBiases(std::ssize(biases))) * sets_.words,
                  settings);
    }
  }

  const ResultPlace place{sizes_.picks, first + count};
  sizes_ = {first + count, sizes_.sequences + 1, std::max(sizes_.context, run.state.length),
            std::ssize(picks_)};
  return place;
}

void StepBuilder::writePages(const StepRun &run, size_t group) {
  using enum StepRole;
  const PageList &pages = run.state.pages[group];
  const int64_t begin = run.state.runBegin, count = run.state.length - begin;
  if (artifact_.stateGroups[group].kind == StateKind::PerSequence) {
    write(PreviousPages, group, sizes_.tokens, count,
          [&](int64_t) { return pages[SequenceState::kBefore]; });
    write(NextPages, group, sizes_.sequences, 1,
          [&](int64_t) { return pages[SequenceState::kAfter]; });
    return;
  }
  write(CacheIndices, group, sizes_.tokens, count, [&](int64_t at) {
    return pages[(begin + at) / kPageSize] * kPageSize + (begin + at) % kPageSize;
  });
  if (!layout_.has(BlockTable, group))
    return;

  // No kernel reads the entries that a window has left, so they may stay as they are.
  const int64_t firstLive = artifact_.stateGroups[group].firstLivePage(begin);
  int32_t *table = array(BlockTable, group);
  const auto [page, entry] =
      std::mismatch(pages.begin() + firstLive, pages.end(),
                    table + run.batchSlot * artifact_.pagesPerBatchSlot() + firstLive);
  if (page != pages.end())
    changedInputs_.push_back(layout_.rangeOf(BlockTable, group, entry - table,
                                             std::copy(page, pages.end(), entry) - table));
}

std::span<uint32_t> StepBuilder::changeTokenSet(int64_t index) {
  const int64_t words = sets_.words, first = index * words;
  changedSeenTokens_.push_back(layout_.rangeOf(StepRole::SeenTokens, 0, first, first + words));
  return {array<uint32_t>(StepRole::SeenTokens) + first, static_cast<size_t>(words)};
}

int32_t StepBuilder::takeSpareSets(int64_t count) {
  assert(count <= spareTokenSets());
  return static_cast<int32_t>(std::exchange(nextSpareSet_, nextSpareSet_ + count));
}

void StepBuilder::writeBans(const PickFilter &filter, int64_t set) {
  const std::span banned = changeTokenSet(set);
  std::ranges::fill(banned, 0);
  std::ranges::transform(filter.allowed, banned.begin(), std::bit_not());
  for (const int32_t token : filter.bans)
    banned[token / 32] |= 1U << (token % 32);
}

void StepBuilder::writeBiases(std::span<const TokenBias> biases, int64_t word,
                              SamplingSettings &settings) {
  std::memcpy(array(StepRole::SeenTokens) + word, biases.data(), biases.size_bytes());
  changedSeenTokens_.push_back(
      layout_.rangeOf(StepRole::SeenTokens, 0, word, word + 2 * std::ssize(biases)));
  settings.biases = static_cast<int>(word);
  settings.biasCount = static_cast<int>(biases.size());
}

void StepBuilder::filterLastPick(const StepRun &run, SamplingSettings &settings) {
  const auto &[bans, allowed, biases, seen] = run.plan.last;
  settings.batchSlot = run.batchSlot;
  if (!seen.empty())
    std::ranges::copy(seen, changeTokenSet(run.batchSlot).begin());
  if (!bans.empty() || !allowed.empty()) {
    settings.bans = static_cast<int>(artifact_.maxBatch + run.batchSlot);
    if (std::vector<int32_t> &sent = sentBans_[run.batchSlot]; !allowed.empty() || sent != bans) {
      sent = allowed.empty() ? bans : std::vector<int32_t>();
      writeBans(run.plan.last, settings.bans);
    }
  }
  assert(std::ssize(biases) <= artifact_.biasesPerBatchSlot());
  if (!biases.empty())
    writeBiases(biases,
                sets_.end * sets_.words + 2 * artifact_.biasesPerBatchSlot() * run.batchSlot,
                settings);
}

void StepBuilder::filterEarlierPick(const PickFilter &filter, SamplingSettings &settings) {
  if (!filter.seen.empty()) {
    settings.batchSlot = takeSpareSets(1);
    std::ranges::copy(filter.seen, changeTokenSet(settings.batchSlot).begin());
  }
  if (!filter.bans.empty() || !filter.allowed.empty()) {
    settings.bans = takeSpareSets(1);
    writeBans(filter, settings.bans);
  }
}

void StepBuilder::pad(const StepSizes &padded) {
  using enum StepRole;
  const auto fill = [&](StepRole role, size_t group, int64_t begin, int64_t end, int64_t value) {
    write(role, group, begin, end - begin, [value](int64_t) { return value; });
    if (layout_.has(role, group))
      changedInputs_.push_back(layout_.rangeOf(role, group, 0, end));
  };
  for (const StepRole role : {Tokens, Positions, Targets, Adapters, TokensBefore})
    fill(role, 0, sizes_.tokens, padded.tokens, 0);
  fill(BatchSlots, 0, sizes_.tokens, padded.tokens, -1);
  fill(Starts, 0, sizes_.sequences, padded.sequences + 1, sizes_.tokens);
  fill(LastRows, 0, sizes_.sequences, padded.sequences, 0);
  for (size_t group = 0; group < artifact_.stateGroups.size(); ++group) {
    fill(CacheIndices, group, sizes_.tokens, padded.tokens, 0);
    fill(PreviousPages, group, sizes_.tokens, padded.tokens, 0);
    fill(NextPages, group, sizes_.sequences, padded.sequences,
         artifact_.stateGroups[group].reservedPages() - 1);
  }
}

std::array<ByteRange, 2> StepBuilder::writePicks(Phase phase, const StepSizes &padded) {
  using enum StepRole;
  const int64_t count = phase == Phase::Decode ? padded.tokens : padded.picks;
  const int64_t stride = artifact_.samplingSettingsStride();
  const auto set = [&](int64_t index, const PendingPick &pick) {
    array(PickRows)[index] = pick.row;
    std::memcpy(array<std::byte>(Settings) + index * stride, &pick.settings,
                artifact_.samplingSettingsBytes);
  };
  for (int64_t index = 0; index < count; ++index)
    set(index, {0, kNoPick});
  changedInputs_.push_back(layout_.rangeOf(PickRows, 0, 0, count));
  changedInputs_.push_back(layout_.rangeOf(Settings, 0, 0, count, stride));

  int64_t end = 0, candidatesBegin = count, candidatesEnd = 0;
  for (const PendingPick &pick : picks_) {
    const int64_t index = phase == Phase::Decode ? pick.row : end;
    set(index, pick);
    end = index + 1;
    if (pick.settings.candidates > 0 || pick.settings.reportsLogprob) {
      candidatesBegin = std::min(candidatesBegin, index);
      candidatesEnd = end;
    }
  }
  return {layout_.rangeOf(Picked, 0, 0, end),
          layout_.rangeOf(Candidates, 0, std::min(candidatesBegin, candidatesEnd), candidatesEnd,
                          kMaxCandidates * sizeof(Candidate))};
}

void StepBuilder::finish(Phase phase, const StepSizes &padded, Message &message) {
  pad(padded);
  const std::array<ByteRange, 2> outputs =
      phase == Phase::Score
          ? std::array<ByteRange, 2>{layout_.rangeOf(StepRole::Logprobs, 0, 0, sizes_.tokens)}
          : writePicks(phase, padded);
  append(message, StepOrder{phase, padded, outputs, std::ssize(pageCopies_)});
  for (const PageCopy &copy : pageCopies_)
    append(message, copy);
  merge(changedInputs_, kBytesWorthACopy);
  // Only the device knows the other batch slots' rows, so these span no gaps.
  merge(changedSeenTokens_, 0);
  for (const std::vector<ByteRange> *ranges : {&changedInputs_, &changedSeenTokens_})
    for (const ByteRange &range : *ranges)
      appendToPatch(message, range, image_.data());

  sizes_ = {0, 0, 0, 0};
  nextSpareSet_ = sets_.firstSpare;
  picks_.clear();
  pageCopies_.clear();
  changedInputs_.clear();
  changedSeenTokens_.clear();
}

StepResults StepBuilder::read(Phase phase, std::span<const std::byte> reply) {
  while (!reply.empty())
    applyFromPatch(reply, image_.data());
  return {phase, array(StepRole::Picked), array<Candidate>(StepRole::Candidates),
          array<float>(StepRole::Logprobs)};
}

} // namespace llmc
