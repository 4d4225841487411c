// PEFT's LoRA on a fused tensor of E experts. Its factor A is [E * rank, in], one expert after
// another, and B is [out, rank * E], with the experts interleaved. llmc has a matrix for each.
#pragma once

#include "models/TensorNames.h"
#include "runtime/checkpoint/StoredTensor.h"

#include <mutex>

namespace llmc {

class ExpertFactors {
public:
  /// Borrows the two, whose shapes must suit `rank`.
  ExpertFactors(const StoredTensor &a, const StoredTensor &b, int64_t rank)
      : a_(a), b_(b), rank_(rank) {}

  int64_t experts() const { return a_.shape[0] / rank_; }
  /// [rank, in].
  StoredTensor a(int64_t expert) const;
  /// The rows of [out, rank] that are part number `part` of `parts`. It borrows this object.
  StoredTensor b(int64_t expert, int64_t part = 0, int64_t parts = 1) const;

private:
  const StoredTensor &a_, &b_;
  int64_t rank_;
  /// Any expert's B is strewn over the whole tensor, which is therefore read once.
  mutable std::once_flag once_;
  mutable Result<std::vector<float>> values_ = std::vector<float>();
};

/// Copies the factors in `from` to the new file `to`, with those of single experts stacked.
Status stackExpertFactors(const std::filesystem::path &from, const std::filesystem::path &to);

} // namespace llmc
