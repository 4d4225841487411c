#include "runtime/tune/Trial.h"

#include "kernels/abi/Step.h"
#include "runtime/tune/TrialEpilogue.h"

#include <cmath>
#include <numeric>
#include <set>

namespace llmc {
namespace {

using enum DataType;

/// More rows than this take longer to time and rank the candidates no differently.
constexpr int64_t kMostRows = 2048;
constexpr int64_t kShortContext = 256, kLongContext = 2048;
constexpr int64_t kMostCopies = 256;

class TrialMaker {
public:
  TrialMaker(const TrialSize &size, const KernelLibrary &library, int64_t streamedBytes,
             DeviceArrays &arrays)
      : library_(library), streamedBytes_(streamedBytes), arrays_(arrays), rows_(size.values.rows),
        trial_{.size = size} {}

  Result<Trial> operator()(const MatmulProblem &problem) {
    LLMC_ASSIGN(const DeviceAddress input,
                arrays_.floats(problem.inputType, rows_ * problem.sizeK));
    LLMC_ASSIGN(const DeviceAddress gain, arrays_.floats(F32, problem.sizeK));
    LLMC_ASSIGN(const DeviceAddress shift, arrays_.floats(F32, problem.sizeK));
    return finishMatmul(problem, rows_, problem.columns, {input, 0, gain, shift});
  }

  Result<Trial> operator()(const GroupedMatmulProblem &problem) {
    const int64_t assignments = rows_ * problem.chosen;
    LLMC_ASSIGN(const DeviceAddress input,
                arrays_.floats(library_.activationType(problem.factorType()),
                               (problem.inputPerAssignment ? assignments : rows_) * problem.sizeK));
    std::vector<int32_t> all(problem.experts), chosen;
    std::iota(all.begin(), all.end(), 0);
    for (int64_t row = 0; row < rows_; ++row)
      std::ranges::sample(all, std::back_inserter(chosen), problem.chosen, arrays_.random());
    LLMC_ASSIGN(const DeviceAddress experts, arrays_.integers(chosen));
    return finishMatmul(problem, assignments, problem.experts * problem.columns,
                        {input, 0, experts});
  }

  /// Each sequence's tokens end at the context's last position.
  Result<Trial> operator()(const AttentionProblem &problem) {
    const auto [rows, sequences, context] = trial_.size.values;
    const int64_t length = rows / sequences, pages = ceilDiv(context, kPageSize);
    std::vector<int32_t> positions, batchSlots, starts,
        table(sequences * problem.pagesPerBatchSlot);
    for (int64_t batchSlot = 0; batchSlot < sequences; ++batchSlot) {
      starts.push_back(batchSlot * length);
      for (int64_t position = context - length; position < context; ++position)
        positions.push_back(position);
      batchSlots.resize(positions.size(), batchSlot);
      std::iota(&table[batchSlot * problem.pagesPerBatchSlot],
                table.data() + batchSlot * problem.pagesPerBatchSlot + pages, batchSlot * pages);
    }
    starts.push_back(rows);

    const DataType type = library_.activationType(problem.factorType());
    const int64_t width = problem.heads * problem.headDim;
    LLMC_ASSIGN(const DeviceAddress query, arrays_.floats(type, rows * width));
    std::vector<DeviceAddress> operands = {query, 0, 0};
    for (const std::vector<int32_t> *values : {&positions, &batchSlots, &starts, &table}) {
      LLMC_ASSIGN(operands.emplace_back(), arrays_.integers(*values));
    }
    LLMC_TRY(addOutput(type, rows * width, operands));

    const int64_t heads = sequences * pages * problem.kvHeads * kPageSize;
    const int64_t bytes = heads * cachedHeadBytes(problem.cacheType, problem.headDim);
    for (int64_t copy = copiesOf(2 * bytes); copy > 0; --copy) {
      for (const int cache : {AttentionProblem::kKeys, AttentionProblem::kValues}) {
        LLMC_ASSIGN(operands[cache], makeCache(problem.cacheType, heads, problem.headDim));
      }
      trial_.operands.push_back(operands);
    }
    return trial_;
  }

private:
  int64_t copiesOf(int64_t bytes) const {
    return std::clamp<int64_t>(ceilDiv(streamedBytes_, bytes), 1, kMostCopies);
  }

  Result<DeviceAddress> makeCache(DataType type, int64_t heads, int64_t headDim) {
    if (!isQuantized(type))
      return arrays_.floats(type, heads * headDim);
    // Pages repeat after a prime number of heads. No code is E4M3's NaN, and no number exceeds 1.
    constexpr int kPeriod = 61;
    std::string pattern;
    for (int head = 0; head < kPeriod; ++head) {
      for (int64_t code = 0; code < kPageSize * headDim; ++code)
        pattern += static_cast<char>(arrays_.random()() & 0xfe);
      for (int64_t slot = 0; slot < kPageSize; ++slot)
        pattern += {0, type == I8 ? '\x3c' : '\x3b'}; // 2^-7 or 2^-9, in bf16.
    }
    const int64_t bytes = heads * cachedHeadBytes(type, headDim);
    LLMC_ASSIGN(const DeviceAddress address, arrays_.uninitialised(bytes));
    LLMC_TRY(arrays_.repeat(address, bytes, pattern));
    return address;
  }

  Status addOutput(DataType type, int64_t elements, std::vector<DeviceAddress> &operands) {
    LLMC_ASSIGN(trial_.output, arrays_.uninitialised(elements * byteSize(type)));
    trial_.outputType = type;
    trial_.outputElements = elements;
    trial_.roundsToSixteenBits |= type != F32;
    operands.push_back(trial_.output);
    return {};
  }

  /// `operands` are those before the epilogue's, with a gap for the weight.
  template <typename Problem>
  Result<Trial> finishMatmul(const Problem &problem, int64_t outputRows, int64_t weightRows,
                             std::vector<DeviceAddress> operands) {
    const DataType type = problem.epilogue.outputType;
    const bool adds = problem.epilogue.form == Epilogue::Form::AddResidual;
    trial_.roundsToSixteenBits = library_.activationType(problem.factorType()) != F32;
    LLMC_TRY(addOutput(type, outputRows * problem.columns, operands));
    LLMC_ASSIGN(operands.emplace_back(), arrays_.floats(type, adds ? trial_.outputElements : 1));

    const int64_t bytes = matrixBytes(problem.encoding(), weightRows, problem.sizeK);
    for (int64_t copy = copiesOf(bytes); copy > 0; --copy) {
      DeviceAddress &weight = operands[Problem::kWeight];
      LLMC_ASSIGN(weight, arrays_.uninitialised(bytes));
      LLMC_TRY(arrays_.fillMatrix(weight, problem.encoding(), weightRows, problem.sizeK));
      trial_.operands.push_back(operands);
    }
    return trial_;
  }

  const KernelLibrary &library_;
  int64_t streamedBytes_;
  DeviceArrays &arrays_;
  int64_t rows_;
  Trial trial_;
};

} // namespace

std::vector<TrialSize> sizesFor(const Choice &choice, const OpenProblem &problem) {
  const int64_t first = choice.firstRow;
  const int64_t last = std::min({choice.lastRow, std::max(first, kMostRows),
                                 std::visit([](auto &each) { return each.maxRows; }, problem)});
  if (first > last)
    return {};
  std::vector<TrialSize> sizes;
  const auto add = [&sizes](SymbolValues values, bool decoding) {
    if (sizes.empty() || sizes.back().values.rows != values.rows ||
        sizes.back().values.context != values.context)
      sizes.push_back({values, decoding});
  };
  if (const auto *attention = std::get_if<AttentionProblem>(&problem); !attention) {
    for (const int64_t rows : {first, last})
      add({.rows = rows}, false);
  } else if (first <= attention->maxSequences) {
    for (const int64_t rows : std::set{first, std::min(last, attention->maxSequences)})
      for (const int64_t context : {kShortContext, kLongContext})
        add({rows, rows, std::min(context, attention->maxContext)}, true);
  } else {
    // Whole prompts, as long as the context allows.
    for (const int64_t rows : {first, last}) {
      const int64_t sequences = ceilDiv(rows, attention->maxContext), length = rows / sequences;
      if (sequences <= attention->maxSequences && sequences * length >= first)
        add({sequences * length, sequences, length}, false);
    }
  }
  return sizes;
}

void prepareForTrials(OpenProblem &problem, int64_t maxRows, int64_t maxSequences) {
  std::visit(
      [&]<typename Problem>(Problem &each) {
        each.maxRows = maxRows;
        if constexpr (std::is_same_v<Problem, AttentionProblem>) {
          each.maxSequences = std::min(maxSequences, maxRows);
          each.scale = 1 / std::sqrt(static_cast<float>(each.headDim));
        } else {
          writeTrialEpilogue(each.epilogue, each.columns);
        }
      },
      problem);
}

Result<Trial> makeTrial(const OpenProblem &problem, const TrialSize &size,
                        const KernelLibrary &library, int64_t streamedBytes, DeviceArrays &arrays) {
  return std::visit(TrialMaker(size, library, streamedBytes, arrays), problem);
}

} // namespace llmc
