// The general road on the CPU: a kernel for any routine whose results have one shape.
//
// A line is one run of the last axis, and a thread takes whole lines.
#include "compiler/Codegen/KernelFrame.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <set>

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// Waking a CPU thread pays from about this many elements.
constexpr int64_t kElementsPerThread = 8192;
/// LLVM's time grows faster than the number of loops in a function.
constexpr size_t kMaxPieces = 64;

class CpuKernelBuilder : KernelFrame {
public:
  CpuKernelBuilder(ModuleOp code, func::FuncOp routine, Type bound)
      : KernelFrame(code, routine, {bound, bound}) {
    for (auto generic : routine.getOps<linalg::GenericOp>())
      if (generic.getNumReductionLoops() > 0)
        longestReduction_ = std::max(longestReduction_, generic.getStaticLoopRanges().back());
  }

  void build() {
    const auto bound = [&](unsigned which) {
      return toIndex(kernel_.getArgument(buffers_ + which));
    };
    auto lines = scf::ForOp::create(builder_, bound(0), bound(1), index_.constant(1));
    emitter_.inNestedBlock(lines.getBody(), [&] { emitLine(lines.getInductionVar()); });
    kernel_ = wrapForCpu(kernel_, buffers_);
    setLaunch(ceilDiv(kElementsPerThread, std::max(lineLength_, longestReduction_)), linesPerRow(),
              1);
  }

private:
  void emitLine(Value line) {
    const Value first = index_.constant(0);
    const SmallVector<Value> indices = indicesOf(line);
    for (linalg::GenericOp statistic : statistics_) {
      const Value whole = emitter_.reduce(statistic, indices, first, 1);
      emitter_.supply(statistic.getResult(0), [whole](ValueRange) { return whole; });
    }
    int64_t begin = 0;
    for (const int64_t end : endsOfPieces()) {
      auto columns = scf::ForOp::create(builder_, index_.constant(begin), index_.constant(end),
                                        index_.constant(1));
      emitter_.inNestedBlock(columns.getBody(),
                             [&] { storeInLine(indices, columns.getInductionVar()); });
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
    return ends.size() <= kMaxPieces ? ends : std::set<int64_t>{lineLength_};
  }

  int64_t longestReduction_ = 1;
};

} // namespace

void buildCpuKernel(ModuleOp code, func::FuncOp routine) {
  decomposeAll(routine.front());
  CpuKernelBuilder(code, routine, IntegerType::get(code.getContext(), 64)).build();
}

} // namespace llmc
