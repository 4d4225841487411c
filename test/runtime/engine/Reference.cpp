#include "test/runtime/engine/Reference.h"

#include "test/runtime/engine/ToyModel.h"

#include <cmath>
#include <map>

namespace llmc::test {
namespace {

struct Path {
  std::vector<int32_t> added;
  float score = 0, key = 0;
  std::optional<FinishReason> ending;
};

std::vector<float> logprobsFrom(std::span<const int32_t> tokens, size_t first) {
  std::vector<float> logprobs;
  for (size_t next = first; next < tokens.size(); ++next)
    logprobs.push_back(logSoftmax(toyLogitsAfter(tokens.first(next)))[tokens[next]]);
  return logprobs;
}

class SlowSearch {
public:
  SlowSearch(const Request &request, int64_t place, int64_t maxLength)
      : prompt_(request.prompt), settings_(request.settings),
        place_(settings_.sample.value_or(place)),
        limit_(std::min<int64_t>(*settings_.maxNewTokens, maxLength - std::ssize(prompt_))) {
    if (settings_.ignoreEos)
      settings_.eosTokens.clear();
  }

  Completion answer() const {
    Path path{.ending = FinishReason::Length};
    if (limit_ > 0)
      path = settings_.numBeams > 1 ? searchBeams() : followOnePath();
    std::string text = ToyTokenizer().decode(path.added);
    text.resize(std::min(text.size(), firstStop(text)));
    Completion completion{{path.added, text}, {*path.ending, std::ssize(prompt_)}};
    if (settings_.logprobs) {
      std::vector<int32_t> whole = prompt_;
      whole.insert(whole.end(), path.added.begin(), path.added.end());
      completion.logprobs = logprobsFrom(whole, prompt_.size());
    }
    return completion;
  }

private:
  size_t firstStop(const std::string &text) const {
    size_t first = std::string::npos;
    for (const std::string &stop : settings_.stop)
      first = std::min(first, text.find(stop));
    return first;
  }

  /// Every token that may follow `path`.
  std::vector<Candidate> candidatesAfter(const Path &path, int64_t beam) const {
    std::vector<int32_t> tokens = prompt_;
    tokens.insert(tokens.end(), path.added.begin(), path.added.end());
    const bool beams = settings_.numBeams > 1;
    const SamplingSettings sampling{
        .stream = randomStream(settings_.seed, place_, beam),
        .draw = static_cast<int>(path.added.size()),
        .temperature = settings_.temperature,
        .topK = static_cast<int>(settings_.topK),
        .topP = settings_.topP,
        .minP = settings_.minP,
        .repetitionPenalty = settings_.repetitionPenalty,
        .candidates = beams ? kToyVocabulary : 0,
        .minKept = beams ? std::max<int>(2, settings_.eosTokens.size() + 1) : 1};
    std::set<int32_t> seen;
    if (settings_.repetitionPenalty != 1)
      seen.insert(tokens.begin(), tokens.end());
    return toySample(toyLogitsAfter(tokens), sampling, seen);
  }

  Path extend(const Path &parent, const Candidate &next) const {
    Path path{parent.added, parent.score + next.score, parent.score + next.key};
    path.added.push_back(next.token);
    if (std::count(settings_.eosTokens.begin(), settings_.eosTokens.end(), next.token))
      path.ending = FinishReason::Eos;
    else if (!settings_.stop.empty() &&
             firstStop(ToyTokenizer().decode(path.added)) != std::string::npos)
      path.ending = FinishReason::Stop;
    else if (std::ssize(path.added) == limit_)
      path.ending = FinishReason::Length;
    return path;
  }

  Path followOnePath() const {
    Path path;
    while (!path.ending)
      path = extend(path, candidatesAfter(path, 0).front());
    return path;
  }

  /// The best `count` continuations over all beams and the whole vocabulary.
  std::vector<Path> bestContinuations(const std::vector<Path> &beams, size_t count) const {
    std::multimap<float, std::pair<const Path *, Candidate>, std::greater<>> byKey;
    for (int64_t beam = 0; beam < std::ssize(beams); ++beam)
      for (const Candidate &candidate : candidatesAfter(beams[beam], beam))
        byKey.insert({beams[beam].score + candidate.key, {&beams[beam], candidate}});
    std::vector<Path> best;
    for (auto entry = byKey.begin(); entry != byKey.end() && best.size() < count; ++entry)
      best.push_back(extend(*entry->second.first, entry->second.second));
    std::sort(best.begin(), best.end(),
              [](const Path &left, const Path &right) { return left.score > right.score; });
    return best;
  }

  Path searchBeams() const {
    const size_t width = settings_.numBeams;
    const double power = settings_.lengthPenalty;
    std::vector<Path> beams(1);
    std::multimap<double, Path, std::greater<>> finished;
    for (int64_t length = 1;; ++length) {
      const std::vector<Path> top =
          bestContinuations(beams, width * std::max<size_t>(2, settings_.eosTokens.size() + 1));
      beams.clear();
      for (size_t place = 0; place < top.size(); ++place) {
        if (top[place].ending && place < width)
          finished.emplace(top[place].score / std::pow(length, power), top[place]);
        if (!top[place].ending && beams.size() < width)
          beams.push_back(top[place]);
      }
      if (beams.empty())
        break;
      if (finished.size() < width)
        continue;
      const bool never = settings_.earlyStopping == EarlyStopping::Never && power > 0;
      const double bestPossible = beams[0].score / std::pow(never ? limit_ : length, power);
      if (settings_.earlyStopping == EarlyStopping::Always ||
          bestPossible <= std::next(finished.begin(), width - 1)->first)
        break;
    }
    return finished.begin()->second;
  }

  std::vector<int32_t> prompt_;
  GenerationSettings settings_;
  int64_t place_, limit_;
};

} // namespace

Completion referenceAnswer(const Request &request, int64_t place, int64_t maxLength) {
  if (request.use == PromptUse::Scoring)
    return {{.logprobs = logprobsFrom(request.prompt, 1)},
            {FinishReason::Scored, std::ssize(request.prompt)}};
  return SlowSearch(request, place, maxLength).answer();
}

} // namespace llmc::test
