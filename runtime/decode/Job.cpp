#include "runtime/decode/Job.h"

#include "runtime/decode/TokenBans.h"

#include <set>

namespace llmc {
namespace {

/// Keeps a logit divided by the temperature finite.
constexpr float kLeastTemperature = 1e-6F;

Status checkBeams(const GenerationSettings &settings, const Artifact &artifact) {
  if (settings.numBeams > artifact.maxBatch)
    return fail("num_beams is {}, over the limit of {} (compile's --max-batch{})",
                settings.numBeams, artifact.maxBatch,
                artifact.mesh.replicas() > 1 ? ", shared among the replicas" : "");
  const int64_t candidates = std::min(BeamSearch::candidatesPerBeam(settings), artifact.vocabulary);
  if (settings.numBeams > 1 && candidates > kMaxCandidates)
    return fail("{} beams with {} EOS ids need {} candidates a beam, over the limit of {}",
                settings.numBeams, settings.eosTokens.size(), candidates, kMaxCandidates);
  return {};
}

Status checkBans(const GenerationSettings &settings, const Artifact &artifact) {
  // As in transformers, a suppressed id outside the vocabulary is harmless, and a bad word's is
  // not.
  for (const std::vector<int32_t> &word : settings.badWords)
    LLMC_TRY(checkTokenIds(word, artifact.vocabulary).within("bad_words_ids"));
  if (bansTokens(settings) && artifact.target == Target::Cuda && !artifact.samplerBans)
    return fail("min_new_tokens, min_length, suppress_tokens, begin_suppress_tokens, bad_words_ids "
                "and no_repeat_ngram_size need a newer CUDA artifact; compile the model again");
  return {};
}

} // namespace

Result<std::unique_ptr<Job>> Job::create(int64_t place, Request request, const Artifact &artifact,
                                         const PagePool &pool, const Tokenizer *tokenizer) {
  GenerationSettings &settings = request.settings;
  if (settings.ignoreEos)
    settings.eosTokens.clear();
  LLMC_TRY(checkPrompt(request.prompt, artifact));
  LLMC_TRY(settings.check());
  LLMC_TRY(settings.checkAllApply());
  LLMC_TRY(checkBans(settings, artifact));
  if (!settings.stop.empty() && !tokenizer)
    return fail("stop strings need a tokenizer, and the model has none");
  LLMC_TRY(checkBeams(settings, artifact));

  std::unique_ptr<Job> job(new Job(place, std::move(request), artifact, tokenizer));
  if (const int64_t pages = job->pagesAt(job->maxCached()); pages > pool.capacity())
    return fail("{} beams of {} new tokens need up to {} cache positions, over the limit of {} "
                "(--cache-tokens)",
                job->batchSlotsNeeded(), job->maxNewTokens_, pages * kPageSize,
                pool.capacity() * kPageSize);
  return job;
}

Job::Job(int64_t place, Request request, const Artifact &artifact, const Tokenizer *tokenizer)
    : place_(place), settings_(std::move(request.settings)), vocabulary_(artifact.vocabulary),
      promptLength_(std::ssize(request.prompt)),
      maxNewTokens_(std::min(settings_.newTokenLimit(promptLength_),
                             artifact.maxSequenceLength - promptLength_)),
      tokenizer_(tokenizer), continuesPrompt_(request.continuesPrompt),
      awaitsPicks_(settings_.numBeams > 1 || bansFollowPicks(settings_)) {
  if (tokenizer)
    text_.emplace(*tokenizer, std::span(request.prompt).first(continuesPrompt_ ? promptLength_ : 0),
                  settings_.stop);
  Sequence &first = sequences_.emplace_back(Sequence{std::move(request.prompt)});
  if (settings_.repetitionPenalty != 1)
    first.seen.resize(ceilDiv(vocabulary_, 32));
  for (const int32_t token : first.tokens)
    first.see(token);
  if (settings_.numBeams > 1)
    beams_.emplace(settings_, maxNewTokens_);
  if (maxNewTokens_ == 0)
    finish(FinishReason::Length);
}

int64_t Job::pagesAt(int64_t length) const {
  if (length <= promptLength_)
    return pagesFor(length);
  return commonPages() + batchSlotsNeeded() * (pagesFor(length) - commonPages());
}

SamplingSettings Job::sampling(int64_t index, int32_t batchSlot) const {
  SamplingSettings pick{.stream = randomStream(settings_.seed, place_, index),
                        .draw = static_cast<int>(length() - promptLength_),
                        .batchSlot = batchSlot,
                        .topP = 1,
                        .repetitionPenalty = settings_.repetitionPenalty,
                        .minKept = 1};
  if (settings_.samples()) {
    pick.temperature = std::max(settings_.temperature, kLeastTemperature);
    pick.topK = settings_.topK < vocabulary_ ? settings_.topK : 0;
    pick.topP = settings_.topP;
    pick.minP = settings_.minP;
  }
  if (usesBeams()) {
    pick.candidates = std::min(BeamSearch::candidatesPerBeam(settings_), vocabulary_);
    // The filters must leave a beam one way to go on that is not an EOS.
    pick.minKept = std::min(std::max<int64_t>(2, 1 + std::ssize(settings_.eosTokens)), vocabulary_);
  }
  return pick;
}

void Job::listBans(int64_t index, std::vector<int32_t> &bans) const {
  llmc::listBans(settings_, sequences_[index].tokens, length(), promptLength_, bans);
  std::erase_if(bans, [&](int32_t token) { return token >= vocabulary_; });
}

bool Job::bansEveryToken(int64_t index) const {
  const std::vector<int32_t> &tokens = sequences_[index].tokens;
  std::vector<int32_t> bans;
  llmc::listBans(settings_, tokens, std::ssize(tokens), promptLength_, bans);
  const std::set distinct(bans.begin(), bans.end());
  return std::distance(distinct.begin(), distinct.lower_bound(vocabulary_)) == vocabulary_;
}

bool Job::isEos(int32_t token) const {
  return std::find(settings_.eosTokens.begin(), settings_.eosTokens.end(), token) !=
         settings_.eosTokens.end();
}

void Job::acceptToken(int32_t token) {
  Sequence &sequence = sequences_.front();
  --sequence.picksInFlight;
  sequence.append(token);
  if (text_)
    text_->push(token);
  if (isEos(token))
    finish(FinishReason::Eos);
  else if (text_ && text_->stopped())
    finish(FinishReason::Stop);
  else if (std::ssize(sequence.tokens) == promptLength_ + maxNewTokens_)
    finish(FinishReason::Length);
}

std::optional<FinishReason> Job::beamEnding(const BeamSearch::Branch &branch) const {
  if (isEos(branch.token))
    return FinishReason::Eos;
  const std::span<const int32_t> tokens = sequences_[branch.parent].tokens;
  const size_t earlier = tokens.size() - promptLength_;
  if (!settings_.stop.empty()) {
    // The parent held no stop string, so a new one lies in the last few tokens. A token has at
    // least one byte; the margin is for a character that the window cuts.
    constexpr size_t kMargin = 8;
    size_t window = 0;
    for (const std::string &stop : settings_.stop)
      window = std::max(window, stop.size() + kMargin);
    window = std::min(window, earlier);
    const auto before =
        tokens.first(tokens.size() - window).subspan(continuesPrompt_ ? 0 : promptLength_);
    AnswerText tail(*tokenizer_, before.last(std::min(kMargin, before.size())), settings_.stop);
    for (const int32_t token : tokens.last(window))
      tail.push(token);
    tail.push(branch.token);
    if (tail.stopped())
      return FinishReason::Stop;
  }
  if (static_cast<int64_t>(earlier) + 1 == maxNewTokens_)
    return FinishReason::Length;
  return std::nullopt;
}

void Job::acceptCandidates(int64_t beam, std::span<const Candidate> row, PagePool &pool) {
  assert(beam == std::ssize(candidates_));
  candidates_.emplace_back(row.begin(), row.begin() + sampling(beam, 0).candidates);
  if (candidates_.size() < sequences_.size())
    return;

  const std::vector<BeamSearch::Branch> branches =
      beams_->advance(candidates_, [&](const auto &branch) { return beamEnding(branch); });
  candidates_.clear();
  if (branches.empty())
    return finishWith(beams_->best());
  followBranches(branches, pool);
}

/// A beam's first child goes on in its place. Any other takes the place of a beam that has none,
/// and copies only where the two differ, so that a step's cost does not grow with the length.
void Job::followBranches(std::span<const BeamSearch::Branch> branches, PagePool &pool) {
  std::vector<Sequence> parents = std::exchange(sequences_, std::vector<Sequence>(branches.size()));
  std::vector<int64_t> heirs(parents.size(), -1);
  for (int64_t child = std::ssize(branches); child-- > 0;)
    heirs[branches[child].parent] = child;

  std::vector<Sequence> childless;
  std::vector<bool> batchSlotIsTaken(batchSlotsNeeded());
  for (size_t parent = 0; parent < parents.size(); ++parent) {
    batchSlotIsTaken[parents[parent].batchSlotIndex] = true;
    (heirs[parent] < 0 ? childless.emplace_back() : sequences_[heirs[parent]]) =
        std::move(parents[parent]);
  }
  for (int64_t child = 0, batchSlot = 0; child < std::ssize(branches); ++child) {
    const int64_t heir = heirs[branches[child].parent];
    if (heir == child)
      continue;
    if (childless.empty()) {
      while (batchSlotIsTaken[batchSlot])
        ++batchSlot;
      sequences_[child].batchSlotIndex = batchSlot++;
    } else {
      sequences_[child] = std::move(childless.back());
      childless.pop_back();
    }
    makeCopyOf(sequences_[heir], sequences_[child], pool);
  }
  for (Sequence &ended : childless)
    pool.release(ended.pages);
  for (int64_t child = 0; child < std::ssize(branches); ++child) {
    sequences_[child].append(branches[child].token);
    sequences_[child].path = beams_->pathOf(child);
    sequences_[child].batchSlotHasSeenTokens = false;
  }
}

void Job::makeCopyOf(const Sequence &original, Sequence &beam, PagePool &pool) const {
  const int64_t shared =
      beam.tokens.empty() ? 0 : promptLength_ + beams_->sharedLength(original.path, beam.path);
  beam.tokens.resize(shared);
  beam.tokens.insert(beam.tokens.end(), original.tokens.begin() + shared, original.tokens.end());
  pool.share(beam.pages, shared / kPageSize, original.pages);
  beam.cached = original.cached;
  beam.seen = original.seen;
}

void Job::evict(PagePool &pool) {
  for (Sequence &sequence : sequences_) {
    pool.release(sequence.pages);
    sequence.cached = 0;
    sequence.batchSlotHasSeenTokens = false;
  }
  candidates_.clear();
}

void Job::finishWith(const BeamSearch::Answer &answer) {
  std::vector<int32_t> &tokens = sequences_.front().tokens;
  tokens.resize(promptLength_);
  tokens.insert(tokens.end(), answer.tokens.begin(), answer.tokens.end());
  if (text_)
    for (const int32_t token : answer.tokens)
      text_->push(token);
  finish(answer.reason);
}

void Job::finish(FinishReason reason) {
  if (text_)
    text_->finish();
  // Text that the tokenizer held back to the very end may complete a stop string.
  const bool stoppedLate = reason == FinishReason::Length && text_ && text_->stopped();
  reason_ = stoppedLate ? FinishReason::Stop : reason;
}

std::span<const int32_t> Job::settledTokens() const {
  if (usesBeams() && !finished())
    return {};
  return std::span(sequences_.front().tokens).subspan(promptLength_);
}

Completion Job::completion() const {
  const std::span<const int32_t> tokens = settledTokens();
  Completion completion{{tokens.begin(), tokens.end()}, std::nullopt, *reason_, promptLength_};
  if (text_)
    completion.text = settledText();
  return completion;
}

} // namespace llmc
