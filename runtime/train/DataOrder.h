// Which examples are held out, and which make up each step. Both follow from the seed alone, so a
// run can be resumed from the number of its step.
#pragma once

#include "runtime/train/Dataset.h"
#include "runtime/train/TrainingSettings.h"

namespace llmc {

class DataOrder {
public:
  /// Borrows `dataset`. Without shuffling, its last examples are the ones held out.
  static Result<DataOrder> create(const Dataset &dataset, const TrainingSettings &settings);

  /// Borrows `dataset`, all of which joins the held-out examples.
  void holdOut(const Dataset &dataset);

  int64_t trainingExamples() const { return std::ssize(training_); }
  const std::vector<Example> &heldOut() const { return heldOut_; }
  /// For `step` from 1. Epochs follow one another with no gap, each in an order of its own.
  std::vector<Example> batch(int64_t step, int64_t size);

private:
  explicit DataOrder(std::optional<uint64_t> seed) : seed_(seed) {}
  /// The numbers below `count`, in the order that `round` has.
  std::vector<int64_t> order(int64_t count, uint64_t round) const;

  std::optional<uint64_t> seed_; ///< Absent without shuffling.
  std::vector<Example> training_, heldOut_;
  int64_t epoch_ = -1;
  std::vector<int64_t> epochOrder_;
};

} // namespace llmc
