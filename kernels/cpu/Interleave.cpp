// Puts the parts of a collective in order, before or after the call.
#include "kernels/cpu/Arguments.h"
#include "kernels/cpu/Kernels.h"

namespace llmc::cpu {

void runInterleave(const uint64_t *arguments, Workers &workers) {
  constexpr int64_t kLeastBytes = int64_t{128} * 1024;
  const auto [input, output, rows, columns, runBytes] =
      readArguments<InterleaveArguments>(arguments);
  workers.split(rows * columns, ceilDiv(kLeastBytes, runBytes), [&](int64_t begin, int64_t end) {
    for (int64_t run = begin; run < end; ++run)
      std::memcpy(output + run * runBytes, input + (run % rows * columns + run / rows) * runBytes,
                  runBytes);
  });
}

} // namespace llmc::cpu
