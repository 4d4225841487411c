// The gradients that are plain sums of rows. Threads take different columns, so the order of each
// sum is fixed.
#include "kernels/cpu/Kernels.h"
#include "kernels/cpu/TrainingArguments.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/RowSums.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/Vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace llmc::cpu::HWY_NAMESPACE {

void addRow(const void *row, DataType type, int64_t count, float *sums) {
  withStoredType(type, row, [&](const auto *stored) {
    for (int64_t at = 0; at < count; at += kLanes) {
      const int64_t left = count - at;
      storeUpTo(hn::Add(loadUpTo(sums + at, left), loadUpTo(stored + at, left)), sums + at, left);
    }
  });
}

} // namespace llmc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace llmc::cpu {
namespace {

HWY_EXPORT(addRow);

/// Calls `body(first, count)` on whole cache lines, and on as many at once as the threads allow.
template <typename Body>
void splitColumns(int64_t width, Workers &workers, const Body &body) {
  constexpr int64_t kStep = 64;
  const int64_t count = roundUp(ceilDiv(width, workers.count()), kStep);
  workers.share(ceilDiv(width, count), [&](Tasks &tasks) {
    while (const auto task = tasks.next())
      body(*task * count, std::min(count, width - *task * count));
  });
}

} // namespace

void runColumnSum(const uint64_t *arguments, Workers &workers) {
  const auto sum = readArguments<ColumnSumArguments>(arguments);
  const auto type = static_cast<DataType>(sum.inputType);
  splitColumns(sum.width, workers, [&](int64_t first, int64_t count) {
    if (sum.accumulate == 0)
      std::fill_n(sum.output + first, count, 0.0F);
    for (int64_t row = 0; row < sum.rows; ++row) {
      const int64_t offset = (row * sum.width + first) * byteSize(type);
      HWY_DYNAMIC_DISPATCH(addRow)(static_cast<const char *>(sum.input) + offset, type, count,
                                   sum.output + first);
    }
  });
}

void runScatter(const uint64_t *arguments, Workers &workers) {
  const auto scatter = readArguments<ScatterArguments>(arguments);
  constexpr int64_t kLeastFloats = int64_t{16} * 1024;
  if (scatter.accumulate == 0)
    workers.split(scatter.tableRows * scatter.width, kLeastFloats, [&](int64_t begin, int64_t end) {
      std::fill(scatter.output + begin, scatter.output + end, 0.0F);
    });
  splitColumns(scatter.width, workers, [&](int64_t first, int64_t count) {
    for (int64_t row = 0; row < scatter.rows; ++row) {
      const int64_t id =
          std::min<int64_t>(static_cast<uint32_t>(scatter.ids[row]), scatter.tableRows - 1);
      HWY_DYNAMIC_DISPATCH(addRow)(scatter.gradient + row * scatter.width + first, DataType::F32,
                                   count, scatter.output + id * scatter.width + first);
    }
  });
}

} // namespace llmc::cpu
#endif
