#include "runtime/tune/TrialEpilogue.h"

#include <fmt/core.h>

namespace llmc {
namespace {

constexpr char kPairs[] = R"(
__device__ __forceinline__ void epilogue(void *const *operands, int row, int pair, float first,
                                         float second) {
  const long long at = row * kTrialColumns + 2 * pair;
  TrialOutput *output = static_cast<TrialOutput *>(operands[0]) + at;
  const TrialOutput *residual = static_cast<const TrialOutput *>(operands[1]) + at;
  output[0] = fromFloat<TrialOutput>(kTrialAdds ? first + toFloat(residual[0]) : first);
  if (kTrialColumns % 2 == 0 || 2 * pair + 1 < kTrialColumns)
    output[1] = fromFloat<TrialOutput>(kTrialAdds ? second + toFloat(residual[1]) : second);
}
)";

constexpr char kRuns[] = R"(
inline constexpr int kWideEpilogueLoads = kTrialAdds ? 2 : 0;
template <typename Memory>
__device__ __forceinline__ void wideEpilogue(Memory &memory, void *const *operands, int row,
                                             int run, const float *sums) {
  const long long at = row * kTrialColumns + 8 * run;
  float values[8];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Vector residual = {};
    if constexpr (kTrialAdds)
      residual = memory.template load<4 * sizeof(TrialOutput)>(
          half, static_cast<const TrialOutput *>(operands[1]) + at + 4 * half);
#pragma unroll
    for (int index = 0; index < 4; ++index)
      values[4 * half + index] =
          sums[4 * half + index] + toFloat(elementOf<TrialOutput>(residual, index));
  }
  TrialOutput *output = static_cast<TrialOutput *>(operands[0]) + at;
  if constexpr (sizeof(TrialOutput) == 2) {
    memory.template store<TrialOutput>(output, values[0], values[1], values[2], values[3],
                                       values[4], values[5], values[6], values[7]);
  } else {
    memory.template store<TrialOutput>(output, values[0], values[1], values[2], values[3]);
    memory.template store<TrialOutput>(output + 4, values[4], values[5], values[6], values[7]);
  }
}
)";

} // namespace

void writeTrialEpilogue(Epilogue &epilogue, int64_t columns) {
  epilogue.operandCount = 2;
  const std::string constants =
      fmt::format("using TrialOutput = {};\nconstexpr long long kTrialColumns = {};\n"
                  "constexpr bool kTrialAdds = {};\n",
                  epilogue.outputType == DataType::F32 ? "float" : nameOf(epilogue.outputType),
                  columns, epilogue.form == Epilogue::Form::AddResidual);
  epilogue.code = constants + kPairs;
  if (!epilogue.wideCode.empty())
    epilogue.wideCode = constants + kRuns;
}

} // namespace llmc
