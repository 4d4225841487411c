// The general road on CUDA: a kernel for any routine whose results have one shape.
//
// A line is one run of the last axis. A thread takes a few neighbouring elements, so that it can
// move them as one. Where lines need statistics, a warp or a block takes a line.
#include "compiler/Analysis/Projection.h"
#include "compiler/Codegen/KernelFrame.h"
#include "compiler/Codegen/VectorizeAccesses.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <numeric>

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

constexpr int64_t kWarp = 32, kBlockThreads = 256, kMaxBlockThreads = 1024;
/// The most elements of a line that a thread keeps in registers.
constexpr int64_t kMostHeld = 32;
constexpr unsigned kSharedMemory = 3;

class CudaKernelBuilder : KernelFrame {
public:
  CudaKernelBuilder(ModuleOp code, func::FuncOp routine)
      : KernelFrame(code, routine, IntegerType::get(code.getContext(), 64)) {
    emitter_.favorNeighbours();
    runLength_ = std::gcd(lineLength_, movesF32() ? 4 : 8);
    for (auto generic : routine.getOps<linalg::GenericOp>())
      if (!generic->hasAttr(kRowStatistic) && generic.getNumReductionLoops() > 0 &&
          lengthOf(generic) > kShortSum)
        runLength_ = 1;
  }

  void build(bool dependentLaunch) {
    if (dependentLaunch) {
      assembly("griddepcontrol.launch_dependents;");
      assembly("griddepcontrol.wait;");
    }
    thread_ = specialRegister("tid.x");
    block_ = specialRegister("ctaid.x");
    const bool fitsRegisters =
        lineLength_ <= kBlockThreads * kMostHeld && !tokenShape(type_).empty() &&
        llvm::all_of(statistics_, [&](auto each) { return lengthOf(each) == lineLength_; });
    if (statistics_.empty())
      buildElementwise();
    else if (fitsRegisters)
      buildHeldLines();
    else
      buildStreamedLines();
    vectorizeAccesses(kernel_);
  }

private:
  static int64_t lengthOf(linalg::GenericOp reduction) {
    return reduction.getStaticLoopRanges().back();
  }

  /// Whether an activation of the results' size is f32, of which a vector holds only four.
  bool movesF32() {
    const auto types =
        llvm::concat<const Type>(routine_.getArgumentTypes(), routine_.getResultTypes());
    return llvm::any_of(llvm::enumerate(types), [&](auto buffer) {
      return hasTokenAxes(buffer.value()) && tokenWidth(buffer.value()) == tokenWidth(type_) &&
             exec::storageOf(routine_, buffer.index()).isF32();
    });
  }

  void buildElementwise() {
    const int64_t runs = tokenWidth(type_) / runLength_;
    const Value run = index_.add(index_.times(block_, kBlockThreads), thread_);
    ifBelow(run, index_.times(rows(), runs), [&] {
      const Value row = index_.divide(run, runs);
      for (const Value element : elementsOf(index_.remainder(run, runs)))
        storeResults(index_.inRow(type_, row, index_.split(element, tokenShape(type_))));
    });
    setLaunch(kBlockThreads, runs, kBlockThreads);
  }

  /// Each element is loaded once. A short line takes one warp, and so no barrier.
  void buildHeldLines() {
    if (lineLength_ > kWarp * kMostHeld) {
      const int64_t threads =
          std::min(roundUp(ceilDiv(lineLength_, kMostHeld / 2), kWarp), kBlockThreads);
      emitHeldLine(block_, thread_, threads);
      return setLaunch(threads, linesPerRow(), 1);
    }
    const int64_t warps = 4;
    const Value line = index_.add(index_.times(block_, warps), index_.divide(thread_, kWarp));
    ifBelow(line, index_.times(rows(), linesPerRow()),
            [&] { emitHeldLine(line, index_.remainder(thread_, kWarp), kWarp); });
    setLaunch(warps * kWarp, linesPerRow(), warps);
  }

  void emitHeldLine(Value line, Value thread, int64_t threads) {
    struct Run {
      SmallVector<Value> columns;
      Value exists; ///< Null if it does in every thread.
    };
    const int64_t count = lineLength_ / runLength_;
    SmallVector<Run> runs;
    for (int64_t first = 0; first < count; first += threads) {
      const Value run = index_.add(thread, first);
      if (first + threads <= count)
        runs.push_back({elementsOf(run)});
      else
        runs.push_back(
            {elementsOf(arith::MinUIOp::create(builder_, run, index_.constant(count - 1))),
             index_.isBelow(run, count)});
    }

    const SmallVector<Value> indices = indicesOf(line);
    for (const linalg::GenericOp statistic : statistics_) {
      Value partial = emitter_.reduceAt(statistic, indices, {});
      for (const Run &run : runs) {
        const Value next = emitter_.reduceAt(statistic, indices, run.columns, partial);
        partial = run.exists ? arith::SelectOp::create(builder_, run.exists, next, partial) : next;
      }
      finishStatistic(statistic, partial, threads);
    }
    for (const Run &run : runs) {
      const auto store = [&] {
        for (const Value column : run.columns)
          storeInLine(indices, column);
      };
      if (run.exists)
        emitter_.inNestedBlock(scf::IfOp::create(builder_, run.exists).thenBlock(), store);
      else
        store();
    }
  }

  /// A block goes over its line once for each statistic, and once for the results.
  void buildStreamedLines() {
    int64_t longest = 1;
    for (const linalg::GenericOp statistic : statistics_)
      longest = std::max(longest, lengthOf(statistic));
    const int64_t threads = std::min(roundUp(ceilDiv(longest, 4), kWarp), kMaxBlockThreads);
    const SmallVector<Value> indices = indicesOf(block_);
    for (const linalg::GenericOp statistic : statistics_)
      finishStatistic(statistic, emitter_.reduce(statistic, indices, thread_, threads), threads);
    auto columns = scf::ForOp::create(builder_, thread_, index_.constant(lineLength_),
                                      index_.constant(threads));
    emitter_.inNestedBlock(columns.getBody(),
                           [&] { storeInLine(indices, columns.getInductionVar()); });
    setLaunch(threads, linesPerRow(), 1);
  }

  SmallVector<Value> elementsOf(Value run) {
    const Value first = index_.times(run, runLength_);
    return llvm::map_to_vector(llvm::seq(runLength_),
                               [&](int64_t offset) { return index_.add(first, offset); });
  }

  void ifBelow(Value index, Value end, function_ref<void()> emit) {
    emitter_.inNestedBlock(scf::IfOp::create(builder_, index_.isBelow(index, end)).thenBlock(),
                           emit);
  }

  Value rows() { return toIndex(kernel_.getArgument(buffers_)); }

  Value integer(int32_t value) { return arith::ConstantIntOp::create(builder_, value, 32); }

  Operation *nvvm(const Twine &name, TypeRange results, ValueRange arguments) {
    return LLVM::CallIntrinsicOp::create(builder_, results,
                                         builder_.getStringAttr("llvm.nvvm." + name), arguments,
                                         LLVM::FastmathFlagsAttr::get(builder_.getContext(), {}));
  }

  Value specialRegister(StringRef name) {
    return toIndex(nvvm("read.ptx.sreg." + name, builder_.getI32Type(), {})->getResult(0));
  }

  /// The memory clobber keeps every load and store on its side of the instruction.
  void assembly(StringRef instruction) {
    LLVM::InlineAsmOp::create(builder_, TypeRange(), ValueRange(), instruction, "~{memory}",
                              /*has_side_effects=*/true, /*is_align_stack=*/false,
                              LLVM::TailCallKind::None, nullptr, nullptr);
  }

  void finishStatistic(linalg::GenericOp statistic, Value partial, int64_t threads) {
    const Value whole = combineInWarps(statistic, partial, threads / kWarp);
    emitter_.supply(statistic.getResult(0), [whole](ValueRange) { return whole; });
  }

  /// Gives every thread of a warp, or of the block's `warps`, the combination of their `partial`s.
  Value combineInWarps(linalg::GenericOp statistic, Value partial, int64_t warps) {
    Operation *combiner = statistic.getBody()->getTerminator()->getOperand(0).getDefiningOp();
    const auto combine = [&](Value left, Value right) {
      Operation *copy = builder_.clone(*combiner);
      copy->setOperands({left, right});
      return copy->getResult(0);
    };
    const Type f32 = builder_.getF32Type();
    for (int32_t distance = kWarp / 2; distance > 0; distance /= 2)
      partial = combine(partial, nvvm("shfl.sync.bfly.f32", f32,
                                      {integer(-1), partial, integer(distance), integer(kWarp - 1)})
                                     ->getResult(0));
    if (warps == 1)
      return partial;

    // Each statistic has its own array, so no second barrier has to guard a reuse.
    OpBuilder beforeKernel(kernel_);
    const Value shared = LLVM::AddressOfOp::create(
        builder_, LLVM::GlobalOp::create(
                      beforeKernel, builder_.getLoc(), LLVM::LLVMArrayType::get(f32, warps),
                      /*isConstant=*/false, LLVM::Linkage::Internal,
                      fmt::format("{}_warps{}", kernel_.getName().str(), sharedArrays_++),
                      Attribute(), sizeof(float), kSharedMemory));
    const auto slot = [&](Value warp) -> Value {
      const Value offset = arith::IndexCastOp::create(builder_, builder_.getI64Type(), warp);
      return LLVM::GEPOp::create(builder_, shared.getType(), f32, shared, offset);
    };
    auto firstLane =
        scf::IfOp::create(builder_, index_.isBelow(index_.remainder(thread_, kWarp), 1));
    emitter_.inNestedBlock(firstLane.thenBlock(), [&] {
      LLVM::StoreOp::create(builder_, partial, slot(index_.divide(thread_, kWarp)));
    });
    nvvm("barrier.cta.sync.aligned.all", {}, integer(0));
    Value whole = LLVM::LoadOp::create(builder_, f32, shared);
    for (int64_t warp = 1; warp < warps; ++warp)
      whole = combine(whole, LLVM::LoadOp::create(builder_, f32, slot(index_.constant(warp))));
    return whole;
  }

  int64_t runLength_ = 1; ///< The neighbours that a thread takes together.
  Value thread_, block_;
  int sharedArrays_ = 0;
};

} // namespace

void buildCudaKernel(ModuleOp code, func::FuncOp routine, const Architecture &target) {
  decomposeAll(routine.front());
  CudaKernelBuilder(code, routine).build(target.hasDependentLaunch());
}

} // namespace llmc
