#include "runtime/generate/Job.h"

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

} // namespace

Result<std::unique_ptr<Job>> Job::create(int64_t place, Request request, const Artifact &artifact,
                                         const PagePool &pool, const Tokenizer *tokenizer) {
  GenerationSettings &settings = request.settings;
  if (settings.ignoreEos)
    settings.eosTokens.clear();
  LLMC_TRY(checkPrompt(request.prompt, artifact));
  LLMC_TRY(settings.check());
  if (!settings.stop.empty() && !tokenizer)
    return fail("stop strings need a tokenizer, and the model has none");
  LLMC_TRY(checkBeams(settings, artifact));

  std::unique_ptr<Job> job(new Job(place, std::move(request), artifact, tokenizer));
  if (const int64_t pages = job->pagesAt(job->maxCached()); pages > pool.capacity())
    return fail("{} beams of {} new tokens need up to {} cache positions, over the limit of {} "
                "(--cache-tokens)",
                job->seatsNeeded(), job->maxNewTokens_, pages * kPageSize,
                pool.capacity() * kPageSize);
  return job;
}

Job::Job(int64_t place, Request request, const Artifact &artifact, const Tokenizer *tokenizer)
    : place_(place), settings_(std::move(request.settings)), vocabulary_(artifact.vocabulary),
      promptLength_(std::ssize(request.prompt)),
      maxNewTokens_(std::min(settings_.newTokenLimit(promptLength_),
                             artifact.maxSequenceLength - promptLength_)),
      tokenizer_(tokenizer), continuesPrompt_(request.continuesPrompt) {
  if (tokenizer)
    text_.emplace(*tokenizer, std::span(request.prompt).first(continuesPrompt_ ? promptLength_ : 0),
                  settings_.stop);
  sequences_.push_back({std::move(request.prompt)});
  if (settings_.numBeams > 1)
    beams_.emplace(settings_, maxNewTokens_);
  if (maxNewTokens_ == 0)
    finish(FinishReason::Length);
}

int64_t Job::pagesAt(int64_t length) const {
  if (length <= promptLength_)
    return pagesFor(length);
  return commonPages() + seatsNeeded() * (pagesFor(length) - commonPages());
}

SamplingSettings Job::sampling(int64_t index, int32_t seat) const {
  SamplingSettings pick{.stream = randomStream(settings_.seed, place_, index),
                        .draw = static_cast<int>(length() - promptLength_),
                        .seat = seat,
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

bool Job::isEos(int32_t token) const {
  return std::find(settings_.eosTokens.begin(), settings_.eosTokens.end(), token) !=
         settings_.eosTokens.end();
}

void Job::acceptToken(int32_t token) {
  Sequence &sequence = sequences_.front();
  --sequence.picksInFlight;
  sequence.tokens.push_back(token);
  if (text_)
    text_->push(token);
  if (isEos(token))
    finish(FinishReason::Eos);
  else if (text_ && text_->stopped())
    finish(FinishReason::Stop);
  else if (std::ssize(sequence.tokens) == promptLength_ + maxNewTokens_)
    finish(FinishReason::Length);
}

std::optional<FinishReason> Job::beamEnding(std::span<const int32_t> newTokens) const {
  if (isEos(newTokens.back()))
    return FinishReason::Eos;
  if (!settings_.stop.empty()) {
    // The parent held no stop string, so a new one lies in the last few tokens. A token has at
    // least one byte; the margin is for a character that the window cuts.
    constexpr size_t kMargin = 8;
    size_t window = 0;
    for (const std::string &stop : settings_.stop)
      window = std::max(window, stop.size() + kMargin);
    window = std::min(window, newTokens.size());
    const std::span<const int32_t> prompt(sequences_.front().tokens.data(),
                                          continuesPrompt_ ? promptLength_ : 0);
    const auto before =
        window < newTokens.size() ? newTokens.first(newTokens.size() - window) : prompt;
    AnswerText tail(*tokenizer_, before.last(std::min(kMargin, before.size())), settings_.stop);
    for (const int32_t token : newTokens.last(window))
      tail.push(token);
    if (tail.stopped())
      return FinishReason::Stop;
  }
  if (std::ssize(newTokens) == maxNewTokens_)
    return FinishReason::Length;
  return std::nullopt;
}

void Job::acceptCandidates(int64_t beam, std::span<const Candidate> row, PagePool &pool) {
  assert(beam == std::ssize(candidates_));
  candidates_.emplace_back(row.begin(), row.begin() + sampling(beam, 0).candidates);
  if (candidates_.size() < sequences_.size())
    return;

  const std::vector<BeamSearch::Branch> branches =
      beams_->advance(candidates_, [&](auto newTokens) { return beamEnding(newTokens); });
  if (branches.empty())
    return finishWith(beams_->best());

  // Two beams may have one parent, so the new ones are built beside the old.
  std::vector<Sequence> children;
  for (const BeamSearch::Branch &branch : branches) {
    const Sequence &parent = sequences_[branch.parent];
    children.push_back(
        {.tokens = parent.tokens, .pages = pool.share(parent.pages), .cached = parent.cached});
    children.back().tokens.push_back(branch.token);
  }
  evict(pool);
  sequences_ = std::move(children);
}

void Job::evict(PagePool &pool) {
  for (Sequence &sequence : sequences_) {
    pool.release(sequence.pages);
    sequence.cached = 0;
    sequence.seatHasSeenTokens = false;
  }
  candidates_.clear();
}

void Job::finishWith(const BeamSearch::Hypothesis &answer) {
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
