#include "runtime/train/Dataset.h"

#include "kernels/abi/Random.h"

namespace llmc {

void Dataset::add(const Example &example, bool continues) {
  assert(example.firstTarget >= 1 && example.targets() >= 1);
  rows_.push_back({std::ssize(tokens_), std::ssize(example.tokens), example.firstTarget,
                   continues && !rows_.empty() ? groups() - 1 : groups(), std::ssize(gaps_),
                   std::ssize(example.gaps)});
  gaps_.insert(gaps_.end(), example.gaps.begin(), example.gaps.end());
  tokens_.insert(tokens_.end(), example.tokens.begin(), example.tokens.end());
}

void Dataset::addInPieces(std::vector<int32_t> tokens, int64_t maxInputs) {
  const int64_t count = std::ssize(tokens);
  for (int64_t first = 0; first + 1 < count; first += maxInputs)
    rows_.push_back(
        {std::ssize(tokens_) + first, std::min(maxInputs + 1, count - first), 1, groups()});
  if (tokens_.empty())
    tokens_ = std::move(tokens);
  else
    tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
}

void Dataset::broadcast(const Ranks &ranks) {
  const auto copy = [&](auto &items) {
    items.resize(ranks.reduced(ranks.all(), Reduction::Max, ranks.leads() ? std::ssize(items) : 0));
    ranks.broadcast(ranks.all(), std::as_writable_bytes(std::span(items)));
  };
  copy(tokens_);
  copy(rows_);
  copy(gaps_);
}

Example Dataset::operator[](int64_t index) const {
  const Row &row = rows_[index];
  return {std::span(tokens_).subspan(row.start, row.length), row.firstTarget,
          std::span(gaps_).subspan(row.firstGap, row.gaps)};
}

int64_t Dataset::targets() const {
  int64_t count = 0;
  for (int64_t index = 0; index < size(); ++index)
    count += (*this)[index].targets();
  return count;
}

uint64_t Dataset::fingerprint() const {
  uint64_t hash = 1;
  for (int64_t index = 0; index < size(); ++index)
    for (const int32_t token : (*this)[index].tokens)
      hash = scramble64(hash + token);
  for (const Row &row : rows_)
    for (const int64_t word : {row.length, row.firstTarget, row.group})
      hash = scramble64(hash + word);
  for (int64_t index = 0; index < size(); ++index)
    for (const Gap &gap : (*this)[index].gaps)
      for (const int64_t word : {index, gap.begin, gap.end})
        hash = scramble64(hash + word);
  return hash;
}

} // namespace llmc
