// A model whose logits are a hash of every token so far, a plain sampler, and a toy tokenizer.
#pragma once

#include "kernels/abi/Step.h"
#include "runtime/text/Tokenizer.h"

#include <set>

namespace llmc::test {

inline constexpr int kToyVocabulary = 37;

inline constexpr uint64_t kToyNan = ~uint64_t{0}; ///< A state that never changes again.

/// It starts at 0. A wrong, stale or misplaced token changes it, and so every logit.
uint64_t toyStateAfter(uint64_t state, int64_t token, int64_t position);
std::vector<float> toyLogits(uint64_t state);
std::vector<float> toyLogitsAfter(std::span<const int32_t> tokens);

std::vector<float> logSoftmax(std::vector<float> scores);
/// Every token that the filters leave, by descending key, as Step.h describes.
std::vector<Candidate> toySample(std::vector<float> logits, const SamplingSettings &settings,
                                 const std::set<int32_t> &seen);

/// Spells each id as one or two letters from "a" to "c".
class ToyTokenizer : public Tokenizer {
public:
  std::string_view specialText(int32_t /*id*/) const override { return {}; }
  Result<std::vector<int32_t>> encode(std::string_view, bool) const override {
    return fail("the toy tokenizer only decodes");
  }
  std::string decode(std::span<const int32_t> ids) const override;
  std::unique_ptr<TextStream> stream(std::span<const int32_t> context) const override;
};

} // namespace llmc::test
