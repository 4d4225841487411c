// What one request's formats may cost. Nothing can interrupt XGrammar, so that is judged before.
#pragma once

#include "runtime/base/Status.h"

#include <algorithm>

namespace llmc {

/// Each limit stands for a few seconds of compiling.
class GrammarBudget {
public:
  Status takeText(std::string_view text) {
    bytes_ += text.size();
    if (bytes_ > kMaxBytes)
      return fail("the schemas are longer than the limit of {} bytes", kMaxBytes);
    return {};
  }

  /// Each class or repetition is tried on the whole vocabulary.
  Status takeRegex(std::string_view regex) {
    constexpr std::string_view kCostly = R"(.[\*+?{)";
    operators_ +=
        std::ranges::count_if(regex, [&](char each) { return kCostly.find(each) != kCostly.npos; });
    if (operators_ > kMaxOperators)
      return fail("the regular expressions are over the limit of {} of the characters {}",
                  kMaxOperators, kCostly);
    return {};
  }

  /// Any optional property may follow any earlier one, and a bound on their number repeats that for
  /// each count.
  Status takeObject(int64_t optional, bool isCounted) {
    pairs_ += optional * optional * (isCounted ? optional : 1);
    if (pairs_ > kMaxOptional * kMaxOptional)
      return fail("the optional properties are over the limit, which is {} in a lone object, and "
                  "64 with a bound on their number",
                  kMaxOptional);
    return {};
  }

  /// A chain of them takes cubic time.
  Status takeReference() {
    if (++references_ > kMaxReferences)
      return fail(R"(there are more than {} "$ref"s)", kMaxReferences);
    return {};
  }

private:
  static constexpr size_t kMaxBytes = 128 << 10;
  static constexpr int64_t kMaxOperators = 512, kMaxOptional = 512, kMaxReferences = 512;

  size_t bytes_ = 0;
  int64_t operators_ = 0, pairs_ = 0, references_ = 0;
};

} // namespace llmc
