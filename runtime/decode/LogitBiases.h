// What a request adds to its logits: its own biases, and the penalties for what it has written.
#pragma once

#include "kernels/abi/Step.h"
#include "runtime/decode/GenerationSettings.h"

#include <span>
#include <unordered_map>

namespace llmc {

class LogitBiases {
public:
  explicit LogitBiases(const GenerationSettings &settings)
      : frequency_(settings.frequencyPenalty), presence_(settings.presencePenalty) {
    for (const auto [token, bias] : settings.logitBias) {
      entries_[token] = {list_.size()};
      list_.push_back({token, bias});
    }
  }

  std::span<const TokenBias> list() const { return list_; }

  float of(int32_t token) const {
    const auto found = entries_.find(token);
    return found == entries_.end() ? 0 : list_[found->second.place].bias;
  }

  /// The answer has gained this token.
  void count(int32_t token) {
    if (frequency_ == 0 && presence_ == 0)
      return;
    const auto [entry, isNew] = entries_.try_emplace(token, Entry{list_.size()});
    if (isNew)
      list_.push_back({token, 0});
    auto &[place, isPresent] = entry->second;
    list_[place].bias -= frequency_ + (std::exchange(isPresent, true) ? 0 : presence_);
  }

private:
  struct Entry {
    size_t place = 0; ///< In `list_`.
    bool isPresent = false;
  };

  float frequency_, presence_;
  std::vector<TokenBias> list_;
  std::unordered_map<int32_t, Entry> entries_;
};

} // namespace llmc
