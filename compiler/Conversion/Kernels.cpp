// The general road on the CPU: a kernel for any routine whose results have one shape.
//
// A line is one run of the last axis, and a thread takes whole lines.
#include "compiler/Conversion/Codegen.h"
#include "compiler/Conversion/Decompose.h"
#include "compiler/Conversion/ElementEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <set>

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// Waking a CPU thread pays from about this many elements.
constexpr int64_t kElementsPerThread = 8192;

class KernelBuilder {
public:
  KernelBuilder(ModuleOp code, func::FuncOp routine, TypeRange scalars)
      : builder_(ImplicitLocOpBuilder::atBlockEnd(routine.getLoc(), code.getBody())),
        index_(builder_), routine_(routine),
        buffers_(routine.getNumArguments() + routine.getNumResults()),
        kernel_(startFunction(builder_, routine.getName(), buffers_, scalars)),
        emitter_(builder_, routine, kernel_.getArguments().take_front(buffers_)),
        type_(emitter_.storedTensor(0).getType()) {
    const ArrayRef<int64_t> shape = tokenShape(type_);
    lineShape_ = shape.empty() ? shape : shape.drop_back();
    lineLength_ = shape.empty() ? 1 : shape.back();
    for (auto generic : routine.getOps<linalg::GenericOp>()) {
      if (generic->hasAttr(kRowStatistic))
        statistics_.push_back(generic);
      if (generic.getNumReductionLoops() > 0)
        longestReduction_ = std::max(longestReduction_, generic.getStaticLoopRanges().back());
    }
  }

  void build() {
    const auto bound = [&](unsigned which) {
      return toIndex(kernel_.getArgument(buffers_ + which));
    };
    auto lines = scf::ForOp::create(builder_, bound(0), bound(1), index_.constant(1));
    emitter_.inNestedBlock(lines.getBody(), [&] { emitLine(lines.getInductionVar()); });
    setLaunch(wrapForCpu(kernel_, buffers_),
              ceilDiv(kElementsPerThread, std::max(lineLength_, longestReduction_)), linesPerRow(),
              1);
  }

private:
  int64_t linesPerRow() const { return ShapedType::getNumElements(lineShape_); }

  Value toIndex(Value integer) {
    return arith::IndexCastUIOp::create(builder_, builder_.getIndexType(), integer);
  }

  void setLaunch(func::FuncOp entry, int64_t threads, int64_t multiplier, int64_t divisor) {
    entry->setAttr(kLaunchAttribute, builder_.getDenseI64ArrayAttr({threads, multiplier, divisor}));
  }

  void storeResults(ValueRange indices) {
    for (unsigned result = 0; result < routine_.getNumResults(); ++result)
      emitter_.store(result, indices);
  }

  void emitLine(Value line) {
    const Value first = index_.constant(0);
    SmallVector<Value> indices =
        index_.inRow(type_, index_.divide(line, linesPerRow()),
                     index_.split(index_.remainder(line, linesPerRow()), lineShape_));
    for (linalg::GenericOp statistic : statistics_) {
      const Value whole = emitter_.reduce(statistic, indices, first, 1);
      emitter_.supply(statistic.getResult(0), [whole](ValueRange) { return whole; });
    }
    int64_t begin = 0;
    for (const int64_t end : endsOfPieces()) {
      auto columns = scf::ForOp::create(builder_, index_.constant(begin), index_.constant(end),
                                        index_.constant(1));
      SmallVector<Value> element = indices;
      if (!tokenShape(type_).empty())
        element.push_back(columns.getInductionVar());
      emitter_.inNestedBlock(columns.getBody(), [&] { storeResults(element); });
      begin = end;
    }
  }

  /// A line is cut where its concatenations are. Each loop then reads one input, and vectorises.
  std::set<int64_t> endsOfPieces() {
    std::set<int64_t> ends{lineLength_};
    for (auto concat : routine_.getOps<tensor::ConcatOp>()) {
      if (lastSize(concat.getResult()) != lineLength_)
        continue;
      int64_t end = 0;
      for (const Value input : concat.getInputs())
        ends.insert(end += lastSize(input));
    }
    return ends;
  }

  ImplicitLocOpBuilder builder_;
  Indices index_;
  func::FuncOp routine_;
  size_t buffers_;
  func::FuncOp kernel_;
  ElementEmitter emitter_;
  Type type_; ///< Of a tensor that is stored; all have its shape.
  ArrayRef<int64_t> lineShape_;
  int64_t lineLength_ = 1, longestReduction_ = 1;
  SmallVector<linalg::GenericOp> statistics_;
};

} // namespace

void buildCpuKernel(ModuleOp code, func::FuncOp routine) {
  decomposeAll(routine.front());
  const Type i64 = IntegerType::get(code.getContext(), 64);
  KernelBuilder(code, routine, {i64, i64}).build();
}

} // namespace llmc
