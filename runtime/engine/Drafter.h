// Where drafts come from.
#pragma once

#include "runtime/decode/SpeculativePolicy.h"

namespace llmc {

/// Guesses how one request's answer goes on. From one call to the next, the answer only grows.
class Drafter {
public:
  virtual ~Drafter() = default;

  /// For each of at most `most` next drafts, the chance that it is accepted with all before it.
  virtual std::vector<double> estimate(const SpeculativePolicy &request, int64_t most) = 0;
  /// The tokens that its source would have to read before the first of those.
  virtual int64_t tokensBehind() const { return 0; }
  /// Follows an estimate of at least as many.
  virtual void start(const SpeculativePolicy &request, int64_t count) = 0;
  /// Follows its source's `finish`. There may be fewer than it started on.
  virtual std::span<const int32_t> take() = 0;
};

/// It outlives its drafters.
class DraftSource {
public:
  virtual ~DraftSource() = default;

  virtual std::unique_ptr<Drafter> open(const SpeculativePolicy &request) = 0;
  /// Comes once before each step, and does what the drafters have started. Only a device fails it.
  virtual Status finish() { return {}; }
  /// What it takes to make one more draft for each of so many sequences. 0 if that is not known.
  virtual double secondsPerDraft(int64_t /*sequences*/) const { return 0; }
  /// Those that reading a token takes it through.
  virtual int64_t parameters() const { return 0; }
};

struct Speculation {
  std::unique_ptr<DraftSource> source; ///< Null for none.
  int64_t draftTokens = 0; ///< Of a sequence in a step, up to kMaxDrafts. 0 takes as many as pay.
};

} // namespace llmc
