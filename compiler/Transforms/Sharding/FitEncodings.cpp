#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Model.h"
#include "compiler/Passes.h"
#include "compiler/Transforms/Schedule/Shares.h"

#include <numeric>

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_FITENCODINGS
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// A rank's columns lie in the stored row as runs of this many, which start at its multiples.
int64_t runOf(WeightOp weight, const WeightShares &shares) {
  if (!shares.columns)
    return lastSize(weight);
  const Mesh mesh = meshOf(weight);
  int64_t run = lastSize(weight);
  for (const auto [axis, outer] :
       llvm::enumerate(cast<ShardingAttr>(shares.columns.getSharding()).getStates()))
    if (outer > 0)
      run = std::gcd(run, shares.columns.getExtent() / (outer * mesh.primeAxes()[axis].size));
  return run;
}

void fit(WeightOp weight, Encoding encoding, bool isCuda) {
  const WeightShares shares(weight);
  const int64_t run = runOf(weight, shares);
  // A row of inputs must fit a thread's workspace.
  constexpr int64_t kMostCpuColumns = 1 << 17;
  if (!isCuda && lastSize(weight) > kMostCpuColumns) {
    if (encoding.isGrouped())
      weight.removeEncodingAttr();
    return;
  }
  if (!encoding.isGrouped()) {
    const ArrayRef<int64_t> shape = weight.getType().getShape();
    if (isCuda || encoding.element != DataType::I8 || run % kBlockCodes != 0 ||
        (shape.size() == 3 && shape[1] % kStripRows != 0))
      return;
    encoding.grouping.columns = static_cast<int32_t>(shares.modelShape.back());
    weight.setRounding(nameOf(encoding));
  }
  const int64_t group = std::gcd<int64_t>(encoding.grouping.columns, run);
  if (group % kBlockCodes != 0) {
    weight.removeEncodingAttr();
    return noteNotFused(
        *weight->user_begin(), "quantized matrix",
        fmt::format("a rank's columns come in runs of {}, and codes in blocks of {}, "
                    "so it is kept as floats",
                    run, kBlockCodes));
  }
  encoding.grouping.columns = static_cast<int32_t>(group);
  weight.setEncoding(nameOf(encoding));
}

struct FitEncodings : impl::FitEncodingsBase<FitEncodings> {
  using Base::Base;

  void runOnOperation() override {
    getOperation().walk([&](WeightOp weight) {
      if (const std::optional<Encoding> encoding = encodingOf(weight);
          encoding && !weight.use_empty())
        fit(weight, *encoding, architecture.getValue().starts_with("sm_"));
    });
  }
};

} // namespace
} // namespace llmc
