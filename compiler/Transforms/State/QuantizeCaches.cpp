#include "compiler/Analysis/Model.h"
#include "compiler/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_QUANTIZECACHES
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

struct QuantizeCaches : impl::QuantizeCachesBase<QuantizeCaches> {
  using Base::Base;

  void runOnOperation() override {
    if (typeName != "int8" && typeName != "fp8") {
      emitError(getOperation().getLoc())
          << "cannot keep a cache in '" << typeName.getValue() << "'; choose int8 or fp8";
      return signalPassFailure();
    }
    const Type codes =
        elementTypeOf(typeName == "int8" ? DataType::I8 : DataType::F8, &getContext());
    getOperation().walk([&](CacheWriteOp write) {
      auto cache = write.getCache().getDefiningOp<CacheOp>();
      if (cache.getPerSequence())
        return;
      cache.setCodes(codes);
      cache.setHeads(write.getInput().getType().getDimSize(kTokenAxes));
      ImplicitLocOpBuilder builder(write.getLoc(), write);
      const Value magnitudes = math::AbsFOp::create(builder, write.getInput());
      write.getPeaksMutable().assign(ReduceOp::create(builder, Reduction::Max, magnitudes));
    });
  }
};

} // namespace
} // namespace llmc
