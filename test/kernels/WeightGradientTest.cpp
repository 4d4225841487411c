// The sums over rows that make weights' gradients: outer products, column sums and scatters.
#include "test/kernels/Harness.h"

namespace llmc::test {
namespace {

using enum DataType;

/// An f32 output, and the terms that a routine should add up in it.
class Sums {
public:
  Sums(KernelTest &test, int64_t count, bool accumulate)
      : accumulate_(accumulate),
        start_(accumulate ? randomNumbers(test.random(), count, F32) : Numbers(count)),
        values_(count), magnitudes_(count) {
    for (int64_t at = 0; at < count; ++at)
      add(at, start_[at]);
  }

  void add(int64_t at, double term) {
    values_[at] += term;
    magnitudes_[at] += std::abs(term);
  }

  Operand operand() const {
    return accumulate_ ? Operand::updated(Operand::input(start_, F32))
                       : Operand::output(std::ssize(start_) * byteSize(F32));
  }

  testing::AssertionResult match(const Operand &output, int64_t terms, int64_t width) const {
    std::vector<Expected> expected(values_.size());
    for (size_t at = 0; at < values_.size(); ++at)
      expected[at] = {values_[at], summationError(terms) * magnitudes_[at]};
    return allWithin(decode(output.bytes, F32), expected, width);
  }

private:
  bool accumulate_;
  Numbers start_, values_, magnitudes_;
};

void addOuterProduct(Sums &sums, int64_t first, std::span<const double> gradient,
                     std::span<const double> input) {
  for (const double left : gradient)
    for (const double right : input)
      sums.add(first++, left * right);
}

std::span<const double> rowOf(const Numbers &matrix, int64_t row, int64_t width) {
  return std::span(matrix).subspan(row * width, width);
}

void checkOuterProduct(KernelTest &test, const OuterProductProblem &problem,
                       std::set<int64_t> counts = {}) {
  const auto [maxRows, columns, sizeK, type, accumulate] = problem;
  SCOPED_TRACE(
      fmt::format("{} x {} in {}, accumulate {}", columns, sizeK, nameOf(type), accumulate));
  ASSERT_TRUE(succeeded(test.plan(problem)));
  const DataType narrow = test.library().activationType(type);
  counts.insert(maxRows);
  for (const int64_t rows : test.rowCounts(counts, maxRows)) {
    const Numbers gradient = randomNumbers(test.random(), rows * columns, narrow);
    const Numbers input = randomNumbers(test.random(), rows * sizeK, narrow);
    Sums sums(test, columns * sizeK, accumulate);
    for (int64_t row = 0; row < rows; ++row)
      addOuterProduct(sums, 0, rowOf(gradient, row, columns), rowOf(input, row, sizeK));
    std::vector operands{Operand::input(gradient, narrow), Operand::input(input, narrow),
                         sums.operand()};
    ASSERT_TRUE(succeeded(test.run(operands, {.rows = rows}))) << rows << " rows";
    ASSERT_TRUE(sums.match(operands.back(), rows, sizeK)) << rows << " rows";
  }
}

TEST_P(KernelTest, OuterProductWithOddSizes) {
  checkOuterProduct(*this, {70, 67, 35, BF16, true}, {1, 17});
  checkOuterProduct(*this, {33, 21, 66, F32, false}, {2});
}

TEST_P(KernelTest, OuterProductOfLowRank) {
  checkOuterProduct(*this, {40, 1, 48, BF16, false});
  checkOuterProduct(*this, {40, 48, 1, F32, true});
  checkOuterProduct(*this, {130, 64, 8, BF16, true});
  checkOuterProduct(*this, {130, 264, 3, BF16, true}, {1, 65});
  checkOuterProduct(*this, {70, 4, 40, BF16, false});
}

TEST_P(CpuKernelTest, OuterProductAroundEveryTile) {
  for (const bool accumulate : {false, true}) {
    for (const int64_t size : {5, 6, 7, 16, 17, 47, 48, 49, 64, 65, 385, 1700}) {
      checkOuterProduct(*this, {19, size, 20, F32, accumulate});
      checkOuterProduct(*this, {19, 20, size, F32, accumulate});
    }
    checkOuterProduct(*this, {385, 50, 70, F32, accumulate}, {15, 16, 192, 193});
  }
}

/// The last expert is never chosen.
void checkGroupedOuterProduct(KernelTest &test, const GroupedOuterProductProblem &problem) {
  ASSERT_TRUE(succeeded(test.plan(problem)));
  const int64_t columns = problem.columns, sizeK = problem.sizeK;
  const int64_t assignmentsPerInput = problem.inputPerAssignment ? 1 : problem.chosen;
  const DataType narrow = test.library().activationType(problem.type);
  for (const int64_t rows : test.rowCounts({1, problem.maxRows}, problem.maxRows)) {
    std::vector<int32_t> all(problem.experts - 1), experts;
    std::iota(all.begin(), all.end(), 0);
    for (int64_t row = 0; row < rows; ++row) {
      std::shuffle(all.begin(), all.end(), test.random());
      experts.insert(experts.end(), all.begin(), all.begin() + problem.chosen);
    }
    const int64_t assignments = std::ssize(experts);
    const Numbers gradient = randomNumbers(test.random(), assignments * columns, narrow);
    const Numbers input =
        randomNumbers(test.random(), assignments / assignmentsPerInput * sizeK, narrow);
    Sums sums(test, problem.experts * columns * sizeK, problem.accumulate);
    for (int64_t assignment = 0; assignment < assignments; ++assignment)
      addOuterProduct(sums, experts[assignment] * columns * sizeK,
                      rowOf(gradient, assignment, columns),
                      rowOf(input, assignment / assignmentsPerInput, sizeK));
    std::vector operands{Operand::input(gradient, narrow), Operand::input(input, narrow),
                         Operand::input(experts), sums.operand()};
    ASSERT_TRUE(succeeded(test.run(operands, {.rows = rows}))) << rows << " rows";
    ASSERT_TRUE(sums.match(operands.back(), rows, sizeK)) << rows << " rows";
  }
}

TEST_P(KernelTest, GroupedOuterProductClearsAnIdleExpert) {
  checkGroupedOuterProduct(*this, {45, 5, 2, 35, 19, false, BF16, false});
}

TEST_P(KernelTest, GroupedOuterProductLeavesAnIdleExpertAlone) {
  checkGroupedOuterProduct(*this, {20, 4, 3, 16, 40, true, F32, true});
}

TEST_P(KernelTest, GroupedOuterProductOfWholeVectorsAndManyAssignments) {
  checkGroupedOuterProduct(*this, {30, 3, 2, 136, 144, false, BF16, true});
  checkGroupedOuterProduct(*this, {1100, 3, 2, 8, 8, true, BF16, false});
}

TEST_P(CpuKernelTest, GroupedOuterProductWithSeveralBlocksEachWay) {
  checkGroupedOuterProduct(*this, {450, 3, 2, 50, 9, false, F32, false});
  checkGroupedOuterProduct(*this, {9, 3, 1, 100, 400, true, F32, true});
}

void checkColumnSum(KernelTest &test, const ColumnSumProblem &problem) {
  ASSERT_TRUE(succeeded(test.plan(problem)));
  for (const int64_t rows : test.rowCounts({1, problem.maxRows}, problem.maxRows)) {
    const Numbers input = randomNumbers(test.random(), rows * problem.width, problem.inputType);
    Sums sums(test, problem.width, problem.accumulate);
    for (int64_t at = 0; at < std::ssize(input); ++at)
      sums.add(at % problem.width, input[at]);
    std::vector operands{Operand::input(input, problem.inputType), sums.operand()};
    ASSERT_TRUE(succeeded(test.run(operands, {.rows = rows}))) << rows << " rows";
    ASSERT_TRUE(sums.match(operands.back(), rows, problem.width)) << rows << " rows";
  }
}

TEST_P(KernelTest, ColumnSum) {
  checkColumnSum(*this, {150, 67, F32, true});
  checkColumnSum(*this, {35, 300, BF16, false});
  checkColumnSum(*this, {300, 264, BF16, true});
}

TEST_P(CpuKernelTest, ColumnSumAroundEveryTile) {
  for (const int64_t width : {1, 16, 17, 1024, 3001})
    for (const DataType type : {F32, BF16})
      checkColumnSum(*this, {41, width, type, type == BF16});
}

/// Ids repeat, leave the odd rows out, and fall off both ends of the table.
void checkScatter(KernelTest &test, const ScatterProblem &problem) {
  const auto [maxRows, tableRows, width, accumulate, idsPerRow] = problem;
  ASSERT_TRUE(succeeded(test.plan(problem)));
  for (const int64_t rows : test.rowCounts({1, maxRows}, maxRows)) {
    const Numbers gradient = randomNumbers(test.random(), rows * idsPerRow * width, F32);
    std::vector<int32_t> ids(rows * idsPerRow);
    Sums sums(test, tableRows * width, accumulate);
    for (int64_t row = 0; row < rows * idsPerRow; ++row) {
      const bool outside = row % 9 == 8;
      const auto inside = static_cast<int32_t>(test.random()() % tableRows / 2 * 2);
      ids[row] = !outside ? inside : row % 2 == 0 ? -1 : static_cast<int32_t>(tableRows);
      for (int64_t at = 0; at < width; ++at)
        sums.add((outside ? tableRows - 1 : inside) * width + at, gradient[row * width + at]);
    }
    std::vector operands{Operand::input(gradient, F32), Operand::input(ids), sums.operand()};
    ASSERT_TRUE(succeeded(test.run(operands, {.rows = rows}))) << rows << " rows";
    ASSERT_TRUE(sums.match(operands.back(), rows, width)) << rows << " rows";
  }
}

TEST_P(KernelTest, ScatterAddsRepeatedIds) {
  checkScatter(*this, {70, 12, 37, true});
  checkScatter(*this, {20, 30, 64, false});
  checkScatter(*this, {20, 8, 24, true, 3});
}

TEST_P(KernelTest, ScatterOfManyRowsAndOfWideRows) {
  checkScatter(*this, {1100, 5, 3, true});
  checkScatter(*this, {40, 1100, 2, false});
  checkScatter(*this, {9, 4, 1100, false});
}

TEST_P(CpuKernelTest, ScatterIntoALargeTable) {
  for (const bool accumulate : {false, true})
    checkScatter(*this, {300, 200, 515, accumulate});
}

} // namespace
} // namespace llmc::test
