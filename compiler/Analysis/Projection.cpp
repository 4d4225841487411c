#include "compiler/Analysis/Projection.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

Segment *findSegment(Projection &projection, Value value) {
  return const_cast<Segment *>(projection.segmentOf(value));
}

/// Interleaves the matmuls of two segments, which an op is about to combine.
Status join(Projection &projection, Segment *kept, Segment *other) {
  if (kept->matmuls.size() + other->matmuls.size() > 2)
    return fail("it combines more than two matmuls");
  if (kept->mixesPairs || other->mixesPairs)
    return fail("it combines two matmuls, one of which already pairs its own columns");
  if (other < kept)
    std::swap(kept, other);
  kept->matmuls.push_back(other->matmuls[0]);
  projection.segments.erase(other);
  return {};
}

Status pairColumns(Segment &segment, ColumnPairing pairing) {
  if (pairing.period % 2 != 0 || segment.matmulWidth() % pairing.period != 0)
    return fail("runs of {} columns do not split into pairs", pairing.period);
  if (pairing.distance == 1)
    pairing = {};
  if (segment.matmuls.size() > 1)
    return fail("it pairs columns of a value that already combines two matmuls");
  if (segment.mixesPairs)
    return fail("another op already pairs the matmul's columns");
  segment.pairing = pairing;
  segment.mixesPairs = true;
  return {};
}

Status addEpilogueOp(Projection &projection, Operation *op, ValueRange operands) {
  Value reached;
  for (const auto [index, operand] : llvm::enumerate(operands)) {
    Segment *segment = findSegment(projection, operand);
    if (!segment)
      continue;
    if (index > 0 && isa<PairwiseOpInterface>(op))
      return fail("its operand {} comes from the same matmul", index);
    if (reached && findSegment(projection, reached) != segment)
      LLMC_TRY(join(projection, findSegment(projection, reached), segment));
    reached = operand;
  }
  if (!reached)
    return {};
  if (auto pairwise = dyn_cast<PairwiseOpInterface>(op))
    LLMC_TRY(pairColumns(*findSegment(projection, reached), pairwise.getColumnPairing()));
  Operation *source = projection.sources.lookup(reached);
  projection.sources[op->getResult(0)] = source;
  return {};
}

} // namespace

bool isMatmul(Operation *op) { return isa<LinearOp, ExpertLinearOp>(op); }

bool isTransposed(Operation *matmul) {
  auto linear = dyn_cast<LinearOp>(matmul);
  return linear ? linear.getTransposed() : cast<ExpertLinearOp>(matmul).getTransposed();
}

WeightOp storedMatrixOf(Operation *op) {
  return isMatmul(op) ? op->getOperand(1).getDefiningOp<WeightOp>() : WeightOp();
}

bool isShallowMatmul(Operation *op) {
  auto linear = dyn_cast_if_present<LinearOp>(op);
  if (!linear || lastSize(linear.getInput()) > kShortSum)
    return false;
  auto region = dyn_cast<FusionOp>(op->getParentOp());
  return !region || region.getKind() != FusionKind::Projection;
}

const Segment *Projection::segmentOf(Value value) const {
  Operation *source = sources.lookup(value);
  for (const Segment &segment : segments)
    if (llvm::is_contained(segment.matmuls, source))
      return &segment;
  return nullptr;
}

Result<Projection> analyseProjection(Block &body, Operation *consumer) {
  Projection projection;
  for (Operation &op : body.without_terminator()) {
    if (isMatmul(&op)) {
      projection.input = op.getOperand(0);
      if (auto grouped = dyn_cast<ExpertLinearOp>(op))
        projection.experts = grouped.getExperts();
      projection.segments.push_back({{&op}});
      projection.sources[op.getResult(0)] = &op;
    } else if (op.hasTrait<RowReduction>()) {
      projection.norm = &op;
    } else {
      LLMC_TRY(addEpilogueOp(projection, &op, op.getOperands()));
    }
  }
  if (projection.segments.empty())
    return fail("a projection needs a matmul");
  if (projection.norm)
    projection.input = projection.norm->getOperand(0);

  if (consumer) {
    SmallVector<Value> operands = consumer->getOperands();
    for (Value &operand : operands)
      if (operand.getDefiningOp() == body.getParentOp())
        operand = body.getTerminator()->getOperand(cast<OpResult>(operand).getResultNumber());
    LLMC_TRY(addEpilogueOp(projection, consumer, operands));
  }

  int64_t column = 0;
  for (Segment &segment : projection.segments) {
    segment.firstColumn = column;
    column += segment.columns();
  }
  return projection;
}

bool mayBeInEpilogue(Operation *elementwise) {
  return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp, arith::NegFOp,
             arith::MaxNumFOp, arith::MinNumFOp, arith::MaximumFOp, arith::MinimumFOp,
             arith::SelectOp, math::AbsFOp, math::CosOp, math::ErfOp, math::ExpOp, math::FloorOp,
             math::LogOp, math::Log1pOp, math::PowFOp, math::RsqrtOp, math::SinOp, math::SqrtOp,
             math::TanhOp>(elementwise);
}

} // namespace llmc
