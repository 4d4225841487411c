#include "compiler/Codegen/ElementEmitter.h"

#include "compiler/Analysis/Model.h"
#include "compiler/Analysis/Projection.h"
#include "compiler/Codegen/Codes.h"
#include "compiler/Codegen/ScalarOps.h"
#include "dialects/Exec/Exec.h"
#include "kernels/abi/Step.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace llmc {
using namespace transformer;

ElementEmitter::ElementEmitter(ImplicitLocOpBuilder &builder, func::FuncOp routine,
                               ValueRange pointers)
    : builder_(builder), index_(builder), routine_(routine), pointers_(pointers) {}

Value ElementEmitter::element(Value tensor, ValueRange indices) {
  std::vector<const void *> key = {tensor.getAsOpaquePointer()};
  for (const Value index : indices)
    key.push_back(index.getAsOpaquePointer());
  if (const auto found = known_.find(key); found != known_.end())
    return found->second;
  const Value value = compute(tensor, indices);
  known_[key] = value;
  return value;
}

Value ElementEmitter::compute(Value tensor, ValueRange indices) {
  if (const auto supplier = suppliers_.find(tensor); supplier != suppliers_.end())
    return supplier->second(indices);
  const Type scalar = getElementTypeOrSelf(tensor);

  if (auto argument = dyn_cast<BlockArgument>(tensor)) {
    const Type storage = exec::storageOf(routine_, argument.getArgNumber());
    if (isa<EncodedType>(storage))
      return encodedElement(argument, indices);
    const Value stored = LLVM::LoadOp::create(
        builder_, storage,
        address(pointers_[argument.getArgNumber()], storage, offsetOf(tensor.getType(), indices)));
    if (storage == scalar)
      return stored;
    return scalar.isF32() ? Value(arith::ExtFOp::create(builder_, scalar, stored))
                          : Value(arith::TruncIOp::create(builder_, scalar, stored));
  }

  Operation *op = tensor.getDefiningOp();
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    if (generic.getNumReductionLoops() == 0)
      return evaluateBody(generic, indices, {});
    const int64_t terms = generic.getStaticLoopRanges().back();
    if (!favorsNeighbours_ || terms > kShortSum)
      return reduce(generic, indices, index_.constant(0), 1);
    return reduceAt(generic, indices, llvm::map_to_vector(llvm::seq(terms), [&](int64_t term) {
                      return index_.constant(term);
                    }));
  }
  if (auto read = dyn_cast<CacheReadOp>(op))
    return LLVM::LoadOp::create(
        builder_, scalar,
        address(pointers_[cast<BlockArgument>(read.getCache()).getArgNumber()], scalar,
                offsetInPage(read.getType(), read.getPages(), indices)));
  if (isa<tensor::ConcatOp>(op))
    return concatElement(op, indices);
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return constantElement(cast<DenseElementsAttr>(constant.getValue()), indices);

  assert(op->hasTrait<OpTrait::Elementwise>() && "decomposition leaves nothing else");
  return emitScalarOp(builder_, op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                        return element(operand, indices);
                      }));
}

Value ElementEmitter::encodedElement(BlockArgument matrix, ValueRange indices) {
  const RankedTensorType type = tensorType(matrix);
  const int64_t columns = lastSize(matrix);
  const EncodedMatrix encoded{pointers_[matrix.getArgNumber()],
                              encodingOf(exec::storageOf(routine_, matrix.getArgNumber())),
                              type.getNumElements() / columns, columns};
  const Value row = offsetOf(type.clone(type.getShape().drop_back()), indices.drop_back());
  return emitDecoding(builder_, encoded, row, indices.back());
}

Value ElementEmitter::evaluateBody(linalg::GenericOp generic, ValueRange loops, Value running) {
  IRMapping values;
  for (OpOperand *input : generic.getDpsInputOperands()) {
    const auto indices = llvm::map_to_vector(
        generic.getMatchingIndexingMap(input).getResults(), [&](AffineExpr expression) -> Value {
          if (auto loop = dyn_cast<AffineDimExpr>(expression))
            return loops[loop.getPosition()];
          return index_.constant(cast<AffineConstantExpr>(expression).getValue());
        });
    values.map(generic.getMatchingBlockArgument(input), element(input->get(), indices));
  }
  if (running)
    values.map(generic.getBody()->getArguments().back(), running);

  for (Operation &op : generic.getBody()->without_terminator()) {
    if (auto loop = dyn_cast<linalg::IndexOp>(op)) {
      values.map(loop.getResult(), loops[loop.getDim()]);
    } else if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
      const auto indices = llvm::map_to_vector(extract.getIndices(),
                                               [&](Value index) { return values.lookup(index); });
      values.map(extract.getResult(), element(extract.getTensor(), indices));
    } else {
      builder_.clone(op, values);
    }
  }
  return values.lookup(generic.getBody()->getTerminator()->getOperand(0));
}

Value ElementEmitter::reduce(linalg::GenericOp reduction, ValueRange indices, Value first,
                             int64_t step) {
  const Value start = element(reduction.getDpsInits()[0], indices);
  const Value end = index_.constant(reduction.getStaticLoopRanges().back());
  auto loop = scf::ForOp::create(builder_, first, end, index_.constant(step), start);
  inNestedBlock(loop.getBody(), [&] {
    SmallVector<Value> loops(indices);
    loops.push_back(loop.getInductionVar());
    const Value next = evaluateBody(reduction, loops, loop.getRegionIterArg(0));
    // Lets LLVM keep a partial sum in each vector lane.
    if (auto sum = next.getDefiningOp<arith::AddFOp>())
      sum.setFastmath(arith::FastMathFlags::reassoc);
    scf::YieldOp::create(builder_, next);
  });
  return loop.getResult(0);
}

Value ElementEmitter::reduceAt(linalg::GenericOp reduction, ValueRange indices, ValueRange places,
                               Value running) {
  running = running ? running : element(reduction.getDpsInits()[0], indices);
  for (const Value place : places) {
    SmallVector<Value> loops(indices);
    loops.push_back(place);
    running = evaluateBody(reduction, loops, running);
  }
  return running;
}

/// Reads each input that the index may fall in, clamped into it, and selects. That has no branch to
/// vectorise.
Value ElementEmitter::concatElement(Operation *concat, ValueRange indices) {
  const auto [least, most] = Indices::rangeOf(indices.back());
  Value result;
  int64_t end = 0;
  for (const Value input : concat->getOperands()) {
    const int64_t begin = std::exchange(end, end + lastSize(input));
    if (most < begin || least >= end)
      continue;
    SmallVector<Value> inner(indices);
    inner.back() = index_.add(indices.back(), -begin);
    if (const int64_t size = end - begin; least < begin || most >= end)
      inner.back() =
          favorsNeighbours_
              ? index_.remainder(index_.add(indices.back(), roundUp(begin, size) - begin), size)
              : arith::MinUIOp::create(builder_, inner.back(), index_.constant(size - 1));
    const Value candidate = element(input, inner);
    result = result ? arith::SelectOp::create(builder_, index_.isBelow(indices.back(), begin),
                                              result, candidate)
                    : candidate;
  }
  return result;
}

Value ElementEmitter::constantElement(DenseElementsAttr values, ValueRange indices) {
  if (values.isSplat())
    return arith::ConstantOp::create(builder_, values.getSplatValue<TypedAttr>());
  auto module = builder_.getBlock()->getParentOp()->getParentOfType<ModuleOp>();
  const auto globals = module.getOps<LLVM::GlobalOp>();
  const Type scalar = values.getElementType();
  const Attribute flat = values.reshape(RankedTensorType::get(values.size(), scalar));
  const auto found = llvm::find_if(globals, [&](auto each) { return each.getValueAttr() == flat; });
  auto atTop = OpBuilder::atBlockBegin(module.getBody());
  const LLVM::GlobalOp table =
      found != globals.end()
          ? *found
          : LLVM::GlobalOp::create(atTop, builder_.getLoc(),
                                   LLVM::LLVMArrayType::get(scalar, values.size()),
                                   /*isConstant=*/true, LLVM::Linkage::Internal,
                                   "table" + std::to_string(llvm::range_size(globals)), flat);
  return LLVM::LoadOp::create(builder_, scalar,
                              address(LLVM::AddressOfOp::create(builder_, table), scalar,
                                      offsetOf(values.getType(), indices)));
}

Value ElementEmitter::offsetOf(Type type, ValueRange indices) {
  const ArrayRef<int64_t> shape = tokenShape(type);
  Value offset = hasTokenAxes(type) ? indices[1] : index_.constant(0);
  for (const auto [size, index] : llvm::zip(shape, indices.take_back(shape.size())))
    offset = index_.add(index_.times(offset, size), index);
  return offset;
}

Value ElementEmitter::address(Value pointer, Type storage, Value offset) {
  const Value wide = arith::IndexCastOp::create(builder_, builder_.getI64Type(), offset);
  return LLVM::GEPOp::create(builder_, pointer.getType(), storage, pointer, wide,
                             LLVM::GEPNoWrapFlags::inbounds);
}

Value ElementEmitter::storedTensor(unsigned result) {
  const Value returned = routine_.front().getTerminator()->getOperand(result);
  auto write = returned.getDefiningOp<CacheWriteOp>();
  return write ? write.getInput() : returned;
}

Value ElementEmitter::offsetInPage(Type type, Value pages, ValueRange indices) {
  SmallVector<Value> inPage(indices);
  inPage[1] = arith::IndexCastOp::create(builder_, builder_.getIndexType(),
                                         element(pages, indices.take_front(kTokenAxes)));
  return offsetOf(type, inPage);
}

Value ElementEmitter::offsetInCache(CacheWriteOp write, ValueRange indices) {
  const RankedTensorType type = write.getInput().getType();
  if (rowsOf(type) == Rows::Sequences)
    return offsetInPage(type, write.getIndices(), indices);
  // The cache is [pages, heads, kPageSize, headDim].
  const auto [head, slot] = placeInCache(write, indices);
  const Value offset = index_.add(index_.times(head, kPageSize), slot);
  return index_.add(index_.times(offset, type.getDimSize(3)), indices[3]);
}

std::pair<Value, Value> ElementEmitter::placeInCache(CacheWriteOp write, ValueRange indices) {
  const Value at =
      arith::IndexCastOp::create(builder_, builder_.getIndexType(),
                                 element(write.getIndices(), indices.take_front(kTokenAxes)));
  const int64_t heads = write.getInput().getType().getDimSize(2);
  return {index_.add(index_.times(index_.divide(at, kPageSize), heads), indices[2]),
          index_.remainder(at, kPageSize)};
}

void ElementEmitter::storeCode(CacheWriteOp write, Value cache, DataType type, ValueRange indices) {
  SmallVector<Value> ofHead(indices);
  ofHead.back() = index_.constant(0);
  const auto [code, scale] = emitCacheEncoding(builder_, type, element(write.getInput(), indices),
                                               element(write.getPeaks(), ofHead));
  const int64_t headDim = lastSize(write.getInput());
  const auto [head, slot] = placeInCache(write, indices);
  const Value start = index_.times(head, kPageSize * cachedHeadBytes(type, headDim));
  const auto storeAt = [&](Value value, Value offset) {
    LLVM::StoreOp::create(builder_, value,
                          address(cache, builder_.getI8Type(), index_.add(start, offset)));
  };
  storeAt(code, index_.add(index_.times(slot, headDim), indices[3]));
  // Only a head's first element stores the scale, or a GPU's threads would race.
  const Value scaleAt =
      index_.add(index_.times(slot, byteSize(DataType::BF16)), kPageSize * headDim);
  inNestedBlock(scf::IfOp::create(builder_, index_.isBelow(indices[3], 1)).thenBlock(),
                [&, stored = scale] { storeAt(stored, scaleAt); });
}

void ElementEmitter::store(unsigned result, ValueRange indices) {
  const Value tensor = storedTensor(result);
  const unsigned buffer = routine_.getNumArguments() + result;
  const Type storage = exec::storageOf(routine_, buffer);
  auto write = routine_.front().getTerminator()->getOperand(result).getDefiningOp<CacheWriteOp>();
  if (write && write.getPeaks())
    return storeCode(write, pointers_[buffer], dataTypeOf(storage), indices);
  const Value offset = write ? offsetInCache(write, indices) : offsetOf(tensor.getType(), indices);
  Value value = element(tensor, indices);
  if (value.getType() != storage)
    value = isa<FloatType>(storage) ? Value(arith::TruncFOp::create(builder_, storage, value))
                                    : Value(arith::ExtUIOp::create(builder_, storage, value));
  LLVM::StoreOp::create(builder_, value, address(pointers_[buffer], storage, offset));
}

void ElementEmitter::inNestedBlock(Block *block, function_ref<void()> emit) {
  const OpBuilder::InsertionGuard guard(builder_);
  const auto outer = known_;
  builder_.setInsertionPointToStart(block);
  emit();
  known_ = outer;
}

} // namespace llmc
