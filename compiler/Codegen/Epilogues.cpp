// Turns what follows a projection's matmuls into the function that its tuned kernel calls.
#include "compiler/Analysis/Projection.h"
#include "compiler/Codegen/Codegen.h"
#include "compiler/Codegen/Decompose.h"
#include "compiler/Codegen/ElementEmitter.h"
#include "compiler/Codegen/VectorizeAccesses.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// The results, then the arguments that the epilogue reads. So a plain store has its output first,
/// and a residual add its residual second.
SmallVector<int64_t> findOperands(func::FuncOp routine, const Projection &projection) {
  const int64_t arguments = routine.getNumArguments();
  auto operands =
      llvm::to_vector(llvm::seq<int64_t>(arguments, arguments + routine.getNumResults()));
  for (const BlockArgument argument : routine.getArguments())
    if (isa<RankedTensorType>(argument.getType()) &&
        llvm::any_of(argument.getUsers(),
                     [&](Operation *user) { return !isMatmul(user) && user != projection.norm; }))
      operands.push_back(argument.getArgNumber());
  return operands;
}

class EpilogueBuilder {
public:
  EpilogueBuilder(ModuleOp code, func::FuncOp routine, TypeRange scalars, StringRef suffix = "")
      : builder_(ImplicitLocOpBuilder::atBlockEnd(routine.getLoc(), code.getBody())),
        index_(builder_), projection_(*analyseProjection(routine.front())),
        operands_(findOperands(routine, projection_)),
        function_(
            startFunction(builder_, (routine.getName() + suffix).str(), operands_.size(), scalars)),
        emitter_(builder_, routine, pointersFor(routine)) {
    for (const Value result : routine.front().getTerminator()->getOperands())
      resultSegments_.push_back(projection_.segmentOf(result));
    decomposeAll(routine.front(),
                 [&](Operation *op) { return isMatmul(op) || op == projection_.norm; });
  }

  /// (row, first pair, pairs, sums): a loop over each segment's share of the pairs.
  void buildForCpu() {
    const Value row = scalarIndex(0), firstPair = scalarIndex(1), sums = scalar(3);
    for (const Segment &segment : projection_.segments) {
      const Value first = index_.add(firstPair, -segment.firstColumn / 2);
      forEachPair(segment, first, index_.add(first, scalarIndex(2)), [&](Value pair) {
        const Value at = index_.times(arith::SubIOp::create(builder_, pair, first), 2);
        emitPair(segment, row, pair, loadSum(sums, at), loadSum(sums, index_.add(at, 1)));
      });
    }
    finish(wrapForCpu(function_, operands_.size()));
  }

  /// (row, pair, first sum, second sum)
  void buildForCuda() { emitBranches(1); }

  /// (row, run, its sums)
  void buildWide() {
    emitter_.favorNeighbours();
    emitBranches(kRunColumns / 2);
    vectorizeAccesses(function_);
  }

private:
  /// A branch for each segment, none of which ends inside a run of `pairs`.
  void emitBranches(int64_t pairs) {
    const Value row = scalarIndex(0), first = index_.times(scalarIndex(1), pairs);
    const auto emit = [&](const Segment &segment) {
      for (int64_t pair = 0; pair < pairs; ++pair)
        emitPair(segment, row, index_.add(first, pair - segment.firstColumn / 2),
                 scalar(2 + 2 * pair), scalar(3 + 2 * pair));
    };
    for (const Segment &segment : llvm::drop_end(projection_.segments)) {
      auto branch = scf::IfOp::create(builder_, index_.isBelow(first, endPairOf(segment)),
                                      /*withElseRegion=*/true);
      emitter_.inNestedBlock(branch.thenBlock(), [&] { emit(segment); });
      builder_.setInsertionPointToStart(branch.elseBlock());
    }
    emit(projection_.segments.back());
    finish(function_);
  }

  static int64_t endPairOf(const Segment &segment) {
    return ceilDiv(segment.firstColumn + segment.columns(), 2);
  }

  /// How many pairs in a row have their results side by side: those of one head, as a rule.
  int64_t pairsInLine(const Segment &segment) {
    if (segment.pairing.distance > 1)
      return segment.pairing.period / 2;
    int64_t width = segment.matmulWidth();
    for (const auto [result, owner] : llvm::enumerate(resultSegments_))
      if (owner == &segment && !tokenShape(emitter_.storedTensor(result).getType()).empty())
        width = std::min(width, lastSize(emitter_.storedTensor(result)));
    return ceilDiv(width * std::ssize(segment.matmuls), 2);
  }

  /// Over those of the segment's pairs that lie in [first, end). The inner loop stays within a
  /// line, so its addresses need no division and it vectorises.
  void forEachPair(const Segment &segment, Value first, Value end, function_ref<void(Value)> emit) {
    const auto clamp = [&](Value value, int64_t most) -> Value {
      return arith::MinSIOp::create(builder_,
                                    arith::MaxSIOp::create(builder_, value, index_.constant(0)),
                                    index_.constant(most));
    };
    const int64_t pairs = ceilDiv(segment.columns(), 2), length = pairsInLine(segment);
    const Value from = clamp(first, pairs), to = clamp(end, pairs), one = index_.constant(1);
    auto lines = scf::ForOp::create(builder_, index_.divide(from, length),
                                    index_.divide(index_.add(to, length - 1), length), one);
    emitter_.inNestedBlock(lines.getBody(), [&] {
      const Value start = index_.times(lines.getInductionVar(), length);
      const auto inLine = [&](Value pair) {
        return clamp(arith::SubIOp::create(builder_, pair, start), length);
      };
      const Value begin = inLine(from);
      auto line = scf::ForOp::create(builder_, begin, inLine(to), one);
      emitter_.inNestedBlock(line.getBody(),
                             [&] { emit(index_.add(start, line.getInductionVar())); });
    });
  }

  SmallVector<Value> pointersFor(func::FuncOp routine) {
    SmallVector<Value> pointers(routine.getNumArguments() + routine.getNumResults());
    for (const auto [position, buffer] : llvm::enumerate(operands_))
      pointers[buffer] = function_.getArgument(position);
    return pointers;
  }

  Value scalar(unsigned which) { return function_.getArgument(operands_.size() + which); }
  Value scalarIndex(unsigned which) {
    return arith::IndexCastUIOp::create(builder_, builder_.getIndexType(), scalar(which));
  }

  Value loadSum(Value sums, Value at) {
    const Type f32 = builder_.getF32Type();
    const Value offset = arith::IndexCastOp::create(builder_, builder_.getI64Type(), at);
    return LLVM::LoadOp::create(builder_, f32,
                                LLVM::GEPOp::create(builder_, sums.getType(), f32, sums, offset,
                                                    LLVM::GEPNoWrapFlags::inbounds));
  }

  void finish(func::FuncOp entry) {
    entry->setAttr(kOperandsAttribute, builder_.getDenseI64ArrayAttr(operands_));
  }

  /// The model's columns that pair number `pair` of a one-matmul segment holds. It undoes the
  /// order in which the loader puts the weight's rows.
  std::pair<Value, Value> columnsOf(ColumnPairing pairing, Value pair) {
    const auto [period, distance] = pairing;
    const Value adjacent = index_.times(pair, 2);
    if (distance == 1)
      return {adjacent, index_.add(adjacent, 1)};
    const Value within = index_.remainder(pair, period / 2);
    const Value first = index_.add(index_.times(index_.divide(pair, period / 2), period), within);
    const Value second = index_.add(first, distance);
    if (2 * distance == period)
      return {first, second};
    const Value isPaired = index_.isBelow(within, distance);
    return {arith::SelectOp::create(builder_, isPaired, first, adjacent),
            arith::SelectOp::create(builder_, isPaired, second, index_.add(adjacent, 1))};
  }

  /// `pair` counts from the start of the segment.
  void emitPair(const Segment &segment, Value row, Value pair, Value first, Value second) {
    const Value matmul = segment.matmuls[0]->getResult(0);
    if (segment.matmuls.size() == 2) {
      emitter_.supply(matmul, [first](ValueRange) { return first; });
      emitter_.supply(segment.matmuls[1]->getResult(0), [second](ValueRange) { return second; });
      return storeColumn(segment, row, pair);
    }

    const auto [firstColumn, secondColumn] = columnsOf(segment.pairing, pair);
    // Fusion let in only ops that read this pair's columns, so an index that is not the first
    // column is the second.
    const auto either = [&, first, second, column = firstColumn](ValueRange indices) -> Value {
      const Value isFirst =
          arith::CmpIOp::create(builder_, arith::CmpIPredicate::eq, indices.back(), column);
      return arith::SelectOp::create(builder_, isFirst, first, second);
    };
    const auto store = [&](Value column, Value own) {
      emitter_.supply(
          matmul, segment.mixesPairs ? ElementEmitter::Supplier(either)
                                     : [own](ValueRange) { return own; });
      storeColumn(segment, row, column);
    };
    store(firstColumn, first);
    if (segment.columns() % 2 == 0)
      return store(secondColumn, second);
    auto exists = scf::IfOp::create(builder_, index_.isBelow(secondColumn, segment.columns()));
    emitter_.inNestedBlock(exists.thenBlock(),
                           [&, column = secondColumn] { store(column, second); });
  }

  void storeColumn(const Segment &segment, Value row, Value column) {
    // A grouped matmul has a row for each of a token's assignments.
    const int64_t assignments = projection_.experts ? lastSize(projection_.experts) : 1;
    const Value token = index_.divide(row, assignments);
    const Value flat =
        index_.add(index_.times(index_.remainder(row, assignments), segment.matmulWidth()), column);
    for (const auto [result, owner] : llvm::enumerate(resultSegments_)) {
      if (owner != &segment)
        continue;
      const Type type = emitter_.storedTensor(result).getType();
      emitter_.store(result, index_.inRow(type, token, index_.split(flat, tokenShape(type))));
    }
  }

  ImplicitLocOpBuilder builder_;
  Indices index_;
  Projection projection_;
  SmallVector<int64_t> operands_;
  func::FuncOp function_;
  ElementEmitter emitter_;
  SmallVector<const Segment *> resultSegments_;
};

bool hasWideForm(func::FuncOp routine) {
  const Projection projection = *analyseProjection(routine.front());
  return llvm::all_of(projection.segments,
                      [](const Segment &segment) { return segment.columns() % kRunColumns == 0; });
}

} // namespace

void buildEpilogue(ModuleOp code, func::FuncOp routine, const Architecture &target) {
  Builder builder(code.getContext());
  const Type i32 = builder.getI32Type(), i64 = builder.getI64Type(), f32 = builder.getF32Type();
  if (target.isCuda() && hasWideForm(routine)) {
    SmallVector<Type> scalars = {i32, i32};
    scalars.append(kRunColumns, f32);
    const OwningOpRef<func::FuncOp> copy = routine.clone();
    EpilogueBuilder(code, *copy, scalars, kWideSuffix).buildWide();
  }
  if (target.isCuda())
    EpilogueBuilder(code, routine, {i32, i32, f32, f32}).buildForCuda();
  else
    EpilogueBuilder(code, routine, {i64, i64, i64, builder.getType<LLVM::LLVMPointerType>()})
        .buildForCpu();
}

} // namespace llmc
