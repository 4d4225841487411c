#include "kernels/abi/Random.h"
#include "runtime/drafts/DraftSources.h"
#include "runtime/drafts/HitRate.h"

#include <bit>

namespace llmc {
namespace {

constexpr int64_t kLongestMatch = 16;
constexpr std::array<int64_t, 3> kKeyLengths = {8, 4, 2};

/// Matches from that length on, and how often the token after one repeats in ordinary answers.
constexpr std::array<std::pair<int64_t, double>, 6> kMatchClasses = {
    {{2, 0.2}, {3, 0.3}, {4, 0.45}, {6, 0.6}, {9, 0.75}, {kLongestMatch, 0.9}}};

size_t classOf(int64_t length) {
  return std::ranges::count_if(kMatchClasses, [&](auto each) { return each.first <= length; }) - 1;
}

/// Each token of the answer shows whether a draft would have been right, so it learns its hit rates
/// without running any.
class NgramDrafter final : public Drafter {
public:
  explicit NgramDrafter(const Footprint &request)
      : promptLength_(request.promptLength),
        ends_(std::bit_ceil(std::min<size_t>(8 * request.length, 1 << 19))) {}

  std::vector<double> estimate(const SpeculativePolicy &request, int64_t most) override {
    const std::span tokens = request.sequence().tokens;
    while (read_ < std::ssize(tokens))
      read(tokens.first(++read_));
    std::vector<double> chances;
    double chance = 1;
    for (int64_t depth = 0; match_.length > 0 && depth < most; ++depth) {
      const size_t kind = classOf(match_.length + depth);
      chances.push_back(chance *= rates_[kind].over(kMatchClasses[kind].second));
    }
    return chances;
  }

  void start(const SpeculativePolicy &request, int64_t count) override {
    const std::span rest = std::span(request.sequence().tokens).subspan(match_.end);
    drafts_.resize(count);
    // A match near the end shows a text that goes round.
    for (size_t at = 0; at < drafts_.size(); ++at)
      drafts_[at] = rest[at % rest.size()];
  }

  std::span<const int32_t> take() override { return drafts_; }

private:
  /// The `length` tokens before `end` are also the last that were read. 0 is no match.
  struct Match {
    int64_t end = 0, length = 0;
  };

  /// Takes in the last of `tokens`.
  void read(std::span<const int32_t> tokens) {
    if (match_.length > 0) {
      const bool isHit = tokens[match_.end] == tokens.back();
      if (std::ssize(tokens) > promptLength_)
        rates_[classOf(match_.length)].add(isHit);
      match_ = isHit ? Match{match_.end + 1, match_.length + 1} : Match();
    }
    for (const int64_t length : kKeyLengths) {
      if (length > std::ssize(tokens))
        continue;
      uint64_t hash = length;
      for (const int32_t token : tokens.last(length))
        hash = scramble64(hash + token);
      const int64_t end =
          std::exchange(ends_[hash % ends_.size()], static_cast<int32_t>(tokens.size()));
      // Keys share the table and overwrite each other, so an entry is only a hint.
      int64_t same = 0;
      while (end < std::ssize(tokens) && same < std::min(end, kLongestMatch) &&
             tokens[end - 1 - same] == tokens[tokens.size() - 1 - same])
        ++same;
      if (same >= kKeyLengths.back() && same > match_.length)
        match_ = {end, same};
    }
  }

  int64_t promptLength_, read_ = 0;
  std::vector<int32_t> ends_; ///< By the hash of an n-gram, where it last ended.
  Match match_;
  std::array<HitRate, kMatchClasses.size()> rates_;
  std::vector<int32_t> drafts_;
};

class NgramSource final : public DraftSource {
public:
  std::unique_ptr<Drafter> open(const SpeculativePolicy &request) override {
    return std::make_unique<NgramDrafter>(request.footprint());
  }
};

} // namespace

std::unique_ptr<DraftSource> makeNgramSource() { return std::make_unique<NgramSource>(); }

} // namespace llmc
