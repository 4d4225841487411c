#include "compiler/Cost/Counts/Work.h"

#include "compiler/Analysis/Model.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

constexpr int64_t kF32Bytes = 4;

class Traffic {
public:
  Traffic(func::FuncOp routine, RoutineCost &cost) : routine_(routine), cost_(cost) {}

  void addAll() {
    for (const BlockArgument argument : routine_.getArguments())
      addTensor(argument, elementBytes(argument.getArgNumber()));
    for (const auto [index, type] : llvm::enumerate(routine_.getResultTypes()))
      addWhole(type, elementBytes(routine_.getNumArguments() + index));
    for (Operation &op : routine_.getOps())
      addState(&op);
  }

private:
  int64_t elementBytes(unsigned buffer) {
    return byteSize(dataTypeOf(exec::storageOf(routine_, buffer)));
  }
  int64_t elementBytes(Value argument) {
    return elementBytes(cast<BlockArgument>(argument).getArgNumber());
  }

  void addWhole(Type type, int64_t bytes) {
    if (isa<RankedTensorType>(type))
      (hasTokenAxes(type) ? cost_.bytesPerRow : cost_.fixedBytes) += tokenWidth(type) * bytes;
  }

  /// Tables and stacks of experts are read only in part.
  void addTensor(BlockArgument argument, int64_t bytes) {
    const Encoding encoding = encodingOf(exec::storageOf(routine_, argument.getArgNumber()));
    const bool isEncoded =
        isQuantized(encoding.element) && isa<RankedTensorType>(argument.getType());
    const auto bytesOfRows = [&](int64_t elements) {
      return elements / lastSize(argument) * rowBytes(encoding, lastSize(argument));
    };
    OpOperand *use = argument.use_empty() ? nullptr : &*argument.use_begin();
    Operation *asWeight = use && use->getOperandNumber() == 1 ? use->getOwner() : nullptr;
    if (isa_and_present<EmbeddingOp>(asWeight)) {
      cost_.bytesPerRow += bytesOfRows(lastSize(argument));
    } else if (auto biases = dyn_cast_if_present<ExpertBiasOp>(asWeight)) {
      addWhole(biases.getType(), bytes);
    } else if (auto matmul = dyn_cast_if_present<ExpertLinearOp>(asWeight)) {
      // Of all the experts that are chosen, a rank reads its share.
      cost_.experts = tensorType(argument).getDimSize(0) * ownersOf(matmul);
      cost_.expertsPerRow = std::min(lastSize(matmul.getExperts()), cost_.experts);
      cost_.bytesPerExpert += bytesOfRows(tokenWidth(argument.getType())) / cost_.experts;
    } else if (isEncoded) {
      cost_.fixedBytes += bytesOfRows(tokenWidth(argument.getType()));
    } else {
      addWhole(argument.getType(), bytes);
    }
  }

  /// The memory behind `!transformer.state`, whose size only the op knows.
  void addState(Operation *op) {
    const auto update = [&](Type type) { addWhole(type, 2 * kF32Bytes); };
    TypeSwitch<Operation *>(op)
        .Case([&](CacheWriteOp write) {
          addWhole(write.getInput().getType(), elementBytes(write.getCache()));
          if (write.getPeaks())
            addWhole(write.getPeaks().getType(), byteSize(DataType::BF16));
        })
        .Case([&](CacheReadOp read) { addWhole(read.getType(), elementBytes(read.getCache())); })
        .Case([&](PagedAttentionOp attention) {
          const int64_t caches = attention.getKeys() == attention.getValues() ? 1 : 2;
          const Type storage =
              exec::storageOf(routine_, cast<BlockArgument>(attention.getKeys()).getArgNumber());
          cost_.bytesPerPosition +=
              caches * attention.getKvHeads() *
              cachedHeadBytes(dataTypeOf(storage), lastSize(attention.getQuery()));
        })
        .Case([&](CachedDeltaRuleOp rule) {
          cost_.bytesPerSequence +=
              2 * kF32Bytes * lastSize(rule.getKey()) * tokenWidth(rule.getType());
        })
        .Case([&](AccumulateOp accumulate) {
          auto scatter = accumulate.getInput().getDefiningOp<ScatterRowsOp>();
          update(scatter ? scatter.getGradient().getType() : accumulate.getInput().getType());
        })
        .Case([&](HeadLossOp loss) {
          // The logits pass through scratch memory, a chunk at a time.
          cost_.bytesPerRow += 2 * kF32Bytes * loss.getWeight().getType().getDimSize(0);
          if (loss.getWeightGradient())
            update(loss.getWeight().getType());
        })
        .Case([&](SquareSumOp sum) { cost_.fixedBytes += kF32Bytes * sum.getElements(); })
        .Case([&](AdamWOp step) {
          // It reads and writes four arrays. An f32 weight is its own master, and is counted.
          const bool isMaster = elementBytes(step.getWeight()) == kF32Bytes;
          addWhole(step.getWeight().getType(), (isMaster ? 7 : 8) * kF32Bytes);
        });
  }

  func::FuncOp routine_;
  RoutineCost &cost_;
};

} // namespace

FailureOr<TokenCost> costOf(Operation *op) {
  if (auto costed = dyn_cast<CostOpInterface>(op))
    return costed.getTokenCost();
  if (isElementwise(op))
    return TokenCost{.elementwiseFlops = tokenWidth(op->getResult(0).getType())};
  if (op->hasTrait<BufferSource>() || op->hasTrait<OpTrait::ConstantLike>() ||
      op->hasTrait<OpTrait::IsTerminator>())
    return TokenCost();
  return op->emitOpError() << "has no cost rule, so its FLOPs cannot be counted";
}

TokenCost repeatedWork(func::FuncOp routine) {
  TokenCost total;
  for (CostOpInterface op : routine.getOps<CostOpInterface>()) {
    const TokenCost own = op.getTokenCost(), cost = op->hasAttr(kRecomputed) ? own : TokenCost();
    total.matrixFlops += cost.matrixFlops;
    total.flopsPerVisibleToken += cost.flopsPerVisibleToken + own.repeatedFlopsPerVisibleToken;
  }
  return total;
}

RoutineCost routineCost(func::FuncOp routine) {
  RoutineCost total;
  for (CostOpInterface op : routine.getOps<CostOpInterface>()) {
    const TokenCost cost = op.getTokenCost();
    total.flopsPerRow += cost.matrixFlops;
    total.flopsPerPair += cost.flopsPerVisibleToken + cost.repeatedFlopsPerVisibleToken;
    // An attention is always alone in its routine.
    total.window = std::max(total.window, cost.window);
  }
  Traffic(routine, total).addAll();
  return total;
}

} // namespace llmc
