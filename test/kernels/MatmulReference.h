// What the tests of matmuls expect of their sums, norms and epilogues.
#pragma once

#include "test/kernels/Harness.h"

#include <span>

namespace llmc::test {

/// An epilogue for each form. The general one adds to an f32 output of whole pairs, so that a pair
/// seen twice shows: `first - second` to the pair's first place, `second + bias[pair]` to its
/// other.
struct Outcome {
  using Form = Epilogue::Form;
  Form form = Form::General;
  DataType type = DataType::F32;
  int64_t columns = 0;

  int64_t width() const { return form == Form::General ? roundUp(columns, 2) : columns; }
  Epilogue epilogue(bool cuda) const;
  std::string cudaCode() const;
  /// Appends the epilogue's operands, and returns what the first should become.
  std::vector<Expected> prepare(KernelTest &test, std::span<const Expected> sums,
                                std::vector<Operand> &operands) const;
};

/// `inputError` is how far the kernel may round each input first.
Expected dot(const double *input, const double *weight, int64_t sizeK, double inputError);

Numbers normalized(Numbers input, const MatmulProblem &problem, const Numbers &gain,
                   const Numbers &shift);

/// Expert 0 is in most tokens' choice, and the last in none, so that its weights can be NaN.
std::vector<int32_t> chooseExperts(std::mt19937 &random, int64_t experts, int64_t count,
                                   int64_t rows);

} // namespace llmc::test
