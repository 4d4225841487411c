// The draft model has a loop of its own, in which each request that drafts is a job.
#include "runtime/drafts/DraftSources.h"
#include "runtime/drafts/DraftingPolicy.h"
#include "runtime/drafts/HitRate.h"
#include "runtime/engine/StepLoop.h"

namespace llmc {
namespace {

/// Hopeful, so that drafting is tried, and tried again some time after it has failed.
constexpr double kUsualHitRate = 0.8;

class ModelSource final : public DraftSource {
public:
  ModelSource(std::unique_ptr<Executor> model, std::unique_ptr<StepQueue> queue)
      : model_(std::move(model)), queue_(std::move(queue)), loop_(*model_, *queue_) {}

  std::unique_ptr<Drafter> open(const SpeculativePolicy & /*request*/) override {
    return std::make_unique<ModelDrafter>(*this, nextId_++);
  }

  Status finish() override {
    // A long prompt is read over several rounds, so that it does not hold up the served model.
    constexpr int64_t kMostChunks = 2;
    int64_t chunks = 0;
    const StepObserver countChunks = [&](const StepReport &step) {
      chunks += step.tokens > step.sequences * (kMaxDrafts + 1);
    };
    const int64_t steps = std::exchange(longestRound_, 0);
    for (int64_t step = 0; step < steps && chunks < kMostChunks; ++step) {
      LLMC_TRY(loop_.step(countChunks));
      if (loop_.isIdle())
        break;
    }
    LLMC_TRY(loop_.drain());
    if (steps == 0) {
      loop_.costs().age();
      rate_.fade(0.995);
    }
    // Only a failure has an event. Its request goes on without drafts.
    for (const Event &event : loop_.takeEvents())
      policies_.erase(event.id);
    return {};
  }

  int64_t parameters() const override { return model_->artifact().parameters; }
  double secondsPerDraft(int64_t sequences) const override {
    return loop_.costs().estimate(sequences);
  }

private:
  class ModelDrafter final : public Drafter {
  public:
    ModelDrafter(ModelSource &source, RequestId id) : source_(source), id_(id) {}
    ModelDrafter(const ModelDrafter &) = delete;
    ModelDrafter &operator=(const ModelDrafter &) = delete;
    ~ModelDrafter() override { close(); }

    std::vector<double> estimate(const SpeculativePolicy &request, int64_t most) override {
      const std::span tokens = request.sequence().tokens;
      const Artifact &artifact = source_.model_->artifact();
      learn(tokens.subspan(draftsAt_));
      most = std::min(most, artifact.maxSequenceLength + 1 - std::ssize(tokens));
      if (most <= 0)
        close();
      if (hasOpened_ ? !policy() : std::ssize(source_.policies_) >= artifact.maxBatch)
        return {};
      if (!cached_)
        cached_ = request.reusesPrefix()
                      ? source_.loop_.matchLength({.salt = request.scope().salt}, tokens)
                      : 0;
      behind_ = std::ssize(tokens) - std::max(*cached_, policy() ? policy()->tokensRun() : 0);

      const double rate = rate_.over(source_.rate_.over(kUsualHitRate));
      std::vector<double> chances;
      for (double chance = rate; std::ssize(chances) < most; chance *= rate)
        chances.push_back(chance);
      return chances;
    }

    /// The first step of a round reads a few in passing.
    int64_t tokensBehind() const override { return std::max<int64_t>(behind_ - kMaxDrafts - 1, 0); }

    void start(const SpeculativePolicy &request, int64_t count) override {
      if (!std::exchange(hasOpened_, true)) {
        auto opened = DraftingPolicy::open(request, source_.model_->artifact());
        source_.policies_[id_] = opened.get();
        source_.loop_.add(id_, std::move(opened));
      }
      policy()->startRound(request, count);
      // One step more, for a round whose first step does not get to a pick.
      source_.longestRound_ = std::max(source_.longestRound_, count + 1);
      draftsAt_ = request.sequence().tokens.size();
    }

    std::span<const int32_t> take() override {
      const std::span drafts = policy() ? policy()->endRound() : std::span<const int32_t>();
      drafts_.assign(drafts.begin(), drafts.end());
      return drafts_;
    }

  private:
    /// Null before its first round, and once it can draft no more.
    DraftingPolicy *policy() const {
      const auto found = source_.policies_.find(id_);
      return found == source_.policies_.end() ? nullptr : found->second;
    }

    void close() {
      source_.policies_.erase(id_);
      source_.loop_.cancel(id_);
    }

    /// Holds the last drafts to the tokens that came in their place.
    void learn(std::span<const int32_t> tokens) {
      if (drafts_.empty())
        rate_.fade(0.98);
      bool isHit = true;
      for (size_t at = 0; isHit && at < std::min(drafts_.size(), tokens.size()); ++at) {
        isHit = drafts_[at] == tokens[at];
        rate_.add(isHit);
        source_.rate_.add(isHit);
      }
      drafts_.clear();
    }

    ModelSource &source_;
    RequestId id_;
    std::vector<int32_t> drafts_;
    size_t draftsAt_ = 0;
    bool hasOpened_ = false;
    std::optional<int64_t> cached_; ///< The prefix that the draft model had when it began.
    int64_t behind_ = 0;
    HitRate rate_;
  };

  // Each member borrows from those above it.
  std::unique_ptr<Executor> model_;
  std::unique_ptr<StepQueue> queue_;
  StepLoop loop_;
  std::unordered_map<RequestId, DraftingPolicy *> policies_; ///< The loop owns them.
  RequestId nextId_ = 0;
  int64_t longestRound_ = 0;
  HitRate rate_; ///< Of all requests.
};

} // namespace

Result<std::unique_ptr<DraftSource>> makeModelSource(std::unique_ptr<Executor> model) {
  LLMC_ASSIGN(auto queue, StepQueue::create(*model));
  return std::make_unique<ModelSource>(std::move(model), std::move(queue));
}

} // namespace llmc
