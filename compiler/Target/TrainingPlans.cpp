// States the kernel problems of the ops that only a train step has.
#include "compiler/Target/RoutinePlans.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

using Columns = PackedAttentionProblem::Columns;

/// If the routine slices the query, the key and the value from one array, names that in `buffers`.
Columns findInputs(Operation *attention, const RoutineView &routine,
                   MutableArrayRef<int64_t> buffers) {
  Columns columns;
  for (const auto [side, first] :
       llvm::enumerate(std::array{&columns.query, &columns.key, &columns.value}))
    if (auto reshape = attention->getOperand(side).getDefiningOp<ReshapeOp>()) {
      auto slice = reshape.getInput().getDefiningOp<SliceOp>();
      columns.rowWidth = lastSize(slice.getInput());
      *first = static_cast<int64_t>(slice.getBegin());
      buffers[PackedAttentionProblem::kQuery + side] = routine.bufferOf(slice.getInput());
    }
  return columns;
}

/// Likewise if it joins their gradients.
Columns findGradients(const RoutineView &routine, MutableArrayRef<int64_t> buffers) {
  Columns columns;
  const std::array firsts = {&columns.query, &columns.key, &columns.value};
  for (auto joined : func::FuncOp(routine.function).getOps<ConcatOp>())
    for (const Value part : joined.getInputs()) {
      const unsigned side =
          cast<OpResult>(part.getDefiningOp<ReshapeOp>().getInput()).getResultNumber();
      *firsts[side] = std::exchange(columns.rowWidth, columns.rowWidth + lastSize(part));
      buffers[PackedAttentionProblem::kQueryGradient + side] = routine.bufferOf(joined);
    }
  return columns;
}

template <typename Op>
PackedAttentionProblem attentionProblem(Op op, const RoutineView &routine,
                                        SmallVector<int64_t> &buffers) {
  const RoutineLimits &limits = routine.limits;
  const ScoreOptions scores = scoreOptionsOf<PackedAttentionProblem>(op, routine, buffers);
  return {.backward = std::is_same_v<Op, AttentionGradientOp>,
          .maxRows = limits.rows,
          .maxSequences = limits.sequences,
          .maxContext = limits.context,
          .heads = op.getQuery().getType().getDimSize(2),
          .kvHeads = op.getKey().getType().getDimSize(2),
          .headDim = lastSize(op.getQuery()),
          .type = routine.modelType,
          .scale = op.getScale().convertToFloat(),
          .softCap = softCapOf(op),
          .window = routine.windowOf(op.getWindow()),
          .inputs = findInputs(op, routine, buffers),
          .gradients = findGradients(routine, buffers),
          .scores = scores,
          .dropout = op.getSeeds() ? op.getDropout()->convertToFloat() : 0};
}

} // namespace

KernelProblem trainingProblemOf(Operation *op, const RoutineView &routine,
                                SmallVector<int64_t> &buffers) {
  // The region of a sum over tokens may go on to accumulate it.
  auto accumulate = dyn_cast<AccumulateOp>(op->getNextNode());
  if (accumulate)
    buffers.back() = routine.bufferOf(accumulate.getGradient());
  const bool adds = accumulate != nullptr;
  const int64_t rows = routine.limits.rows;
  const DataType type = routine.modelType;

  return TypeSwitch<Operation *, KernelProblem>(op)
      .Case([&](OuterProductOp outer) -> KernelProblem {
        const int64_t columns = lastSize(outer.getGradient()), sizeK = lastSize(outer.getInput());
        if (!outer.getExperts())
          return OuterProductProblem{rows, columns, sizeK, type, adds};
        return GroupedOuterProductProblem{rows,
                                          outer.getType().getDimSize(0),
                                          lastSize(outer.getExperts()),
                                          columns,
                                          sizeK,
                                          outer.getInput().getType().getRank() == 4,
                                          type,
                                          adds};
      })
      .Case<SumTokensOp, AccumulateOp>([&](auto sum) {
        // A static tensor is one row.
        return ColumnSumProblem{rows, tokenWidth(sum.getInput().getType()),
                                routine.storageOf(sum.getInput()), adds || isa<AccumulateOp>(op)};
      })
      .Case([&](ScatterRowsOp scatter) {
        return ScatterProblem{rows, scatter.getType().getDimSize(0), lastSize(scatter), adds,
                              tokenWidth(scatter.getIds().getType())};
      })
      .Case<PackedAttentionOp, AttentionGradientOp>(
          [&](auto attention) { return attentionProblem(attention, routine, buffers); })
      .Case<PackedDeltaRuleOp, DeltaRuleGradientOp>([&](auto) {
        return PackedDeltaRuleProblem{deltaRuleShapeOf(op, routine), isa<DeltaRuleGradientOp>(op)};
      })
      .Case([&](HeadLossOp loss) {
        // The weight stands in for an output that is not asked for.
        const auto bufferOr = [&](Value value) {
          return routine.bufferOf(value ? value : loss.getWeight());
        };
        const Value weightGradient =
            loss.getWeightSum() ? loss.getWeightSum() : loss.getWeightGradient();
        buffers.resize(HeadLossProblem::kLogprobs);
        buffers.append({bufferOr(loss.getLogprobs()), bufferOr(loss.getInputGradient()),
                        bufferOr(weightGradient)});
        return HeadLossProblem{rows,
                               loss.getWeight().getType().getDimSize(0),
                               lastSize(loss.getInput()),
                               type,
                               softCapOf(loss),
                               loss.getInputGradient() != nullptr,
                               weightGradient != nullptr,
                               !loss.getWeightSum()};
      })
      .Case([&](SquareSumOp sum) {
        return SquareSumProblem{static_cast<int64_t>(sum.getElements()),
                                static_cast<int64_t>(sum.getCopies())};
      })
      .Case([&](AdamWOp update) {
        return AdamWProblem{update.getWeight().getType().getNumElements(),
                            routine.storageOf(update.getWeight())};
      });
}

} // namespace llmc
