// The limits on one rendering's work and recursion.
#pragma once

#include "runtime/text/jinja/Value.h"

namespace llmc::jinja {

/// Counts a level of recursion while it lives.
class NestingGuard {
public:
  NestingGuard(int &depth, int limit) : depth_(depth) {
    if (++depth_ > limit)
      throw Error("the template is nested deeper than the limit of {}", limit);
  }
  NestingGuard(const NestingGuard &) = delete;
  ~NestingGuard() { --depth_; }

private:
  int &depth_;
};

/// Work is counted in bytes read or built, and a step counts as one small value. The allowance
/// grows with the conversation, far faster than the needs of published templates.
class Budget {
public:
  explicit Budget(const Variables &inputs) {
    for (const auto &[name, value] : inputs)
      allowance_ += kWorkPerInputByte * value.bytes();
  }

  void spend(size_t work) {
    spent_ += work;
    if (spent_ > allowance_)
      throw Error("the template does more work than the limit of {} steps",
                  allowance_ / kValueOverheadBytes);
  }
  Value paidFor(Value value) {
    spend(value.bytes());
    return value;
  }
  /// One step, and a level of recursion while the result lives.
  NestingGuard step() {
    spend(kValueOverheadBytes);
    return {depth_, 4 * kMaxNesting};
  }

private:
  static constexpr size_t kWorkPerInputByte = 4096;

  size_t allowance_ = 64 << 20;
  size_t spent_ = 0;
  int depth_ = 0;
};

} // namespace llmc::jinja
