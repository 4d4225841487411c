#include "runtime/engine/DraftPlanner.h"

namespace llmc {

DraftPlanner::DraftPlanner(Speculation speculation, const Artifact &artifact,
                           const StepCosts &costs)
    : speculation_(std::move(speculation)), costs_(costs),
      most_(artifact.program(Phase::Prefill)->largestStep()),
      parameters_(std::max<int64_t>(artifact.parameters, 1)) {}

void DraftPlanner::start(std::span<Job *const> jobs) {
  const int64_t fixed = speculation_.draftTokens;
  StepSizes plain{0, 0, 0, 0};
  std::vector<Offer> offers;
  for (Job *job : jobs) {
    if (job->batchSlots.empty() || job->policy->phase() != Phase::Prefill ||
        !job->policy->needsSteps())
      continue;
    const SpeculativePolicy *request = job->policy->speculative();
    const int64_t room = request ? request->roomForDrafts() : 0;
    plain.sequences += std::ssize(job->batchSlots);
    plain.tokens += room > 0 ? request->tokensToRun() : std::ssize(job->batchSlots);
    if (room == 0)
      continue;
    if (!job->drafter)
      job->drafter = speculation_.source->open(*request);
    int64_t depth = 0;
    for (const double chance :
         job->drafter->estimate(*request, fixed > 0 ? std::min(fixed, room) : room))
      offers.push_back({chance, job, ++depth});
  }
  // Drafts must not take the place of any sequence's own token.
  const int64_t room = std::min(most_.tokens - plain.tokens, most_.picks - plain.sequences);
  if (room <= 0 || plain.sequences > most_.sequences)
    return;
  std::ranges::sort(offers, {}, [](const Offer &offer) {
    return std::tuple(-offer.chance, offer.depth, offer.job->id);
  });
  offers.resize(std::min<size_t>(offers.size(), room));
  if (fixed == 0)
    offers.resize(countThatPays(offers, plain));

  std::unordered_map<Job *, int64_t> counts;
  for (const Offer &offer : offers)
    ++counts[offer.job];
  for (const Offer &offer : offers) {
    if (offer.depth > 1)
      continue;
    SpeculativePolicy &request = *offer.job->policy->speculative();
    request.awaitNextResults();
    // While a step runs ahead, the token that the drafts would follow is still on its way.
    if (offer.job->runsInFlight == 0)
      started_.emplace_back(offer.job)->drafter->start(request, counts[offer.job]);
  }
}

double DraftPlanner::catchUpSecondsPerToken(const Job &job) const {
  constexpr int64_t kUsualAnswer = 128;
  const Footprint &most = job.policy->footprint();
  const int64_t length = std::ssize(job.policy->sequences().front().tokens);
  const int64_t toCome =
      std::min(std::max(length - most.promptLength, kUsualAnswer), most.length + 1 - length);
  const double share =
      static_cast<double>(speculation_.source->parameters()) / static_cast<double>(parameters_);
  return share * costs_.secondsPerPromptToken() * static_cast<double>(job.drafter->tokensBehind()) /
         static_cast<double>(toCome);
}

size_t DraftPlanner::countThatPays(std::span<const Offer> offers, const StepSizes &plain) const {
  const double plainSeconds = costs_.estimate(plain.tokens);
  if (plainSeconds == 0)
    return 0;
  auto tokens = static_cast<double>(plain.sequences);
  double bestRate = tokens / plainSeconds, catchUpSeconds = 0;
  size_t count = 0, best = 0;
  int64_t width = plain.tokens, depth = 0, drafting = 0;
  for (const Offer &offer : offers) {
    ++count;
    tokens += offer.chance;
    width += offer.job->policy->speculative()->rerunsDrafts() ? 2 : 1;
    depth = std::max(depth, offer.depth);
    drafting += offer.depth == 1;
    catchUpSeconds += (offer.chance + (offer.depth == 1)) * catchUpSecondsPerToken(*offer.job);
    const double seconds =
        costs_.estimate(width) + catchUpSeconds +
        static_cast<double>(depth) * speculation_.source->secondsPerDraft(drafting);
    if (tokens / seconds > bestRate) {
      bestRate = tokens / seconds;
      best = count;
    }
  }
  return best;
}

Status DraftPlanner::finish() {
  const std::vector<Job *> started = std::exchange(started_, {});
  LLMC_TRY(speculation_.source->finish());
  for (Job *job : started)
    job->policy->speculative()->propose(job->drafter->take());
  return {};
}

} // namespace llmc
