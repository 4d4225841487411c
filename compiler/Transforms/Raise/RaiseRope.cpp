#include "compiler/Analysis/FusionNotes.h"
#include "compiler/Analysis/Model.h"
#include "compiler/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_RAISEROPE
#include "compiler/Passes.h.inc"

using namespace transformer;
namespace {

/// Of a token, which are checked one by one. A config's limits give at most half as many.
constexpr int64_t kMaxCheckedElements = 1 << 20;

/// One of a token's elements, numbered in row-major order.
struct Element {
  Value tensor;
  int64_t index = 0;
  bool operator==(const Element &) const = default;
};

/// `sign * left * right`, or `sign * left` where `right` is null.
struct Monomial {
  int sign = 1;
  Element left, right;

  bool operator==(const Monomial &other) const {
    return sign == other.sign && ((left == other.left && right == other.right) ||
                                  (left == other.right && right == other.left));
  }
};
using Sum = SmallVector<Monomial, 2>;

int64_t indexBeforeBroadcast(BroadcastOp op, int64_t index) {
  int64_t source = 0, stride = 1;
  for (const auto [from, to] :
       llvm::zip(reverse(tokenShape(op.getInput().getType())), reverse(tokenShape(op.getType())))) {
    source += index % to % from * stride;
    stride *= from;
    index /= to;
  }
  return source;
}

/// Follows an element back through the ops that only move or negate it, but not past `stop`.
Monomial trace(Element element, Value stop) {
  for (int sign = 1;;) {
    Operation *op = element.tensor == stop ? nullptr : element.tensor.getDefiningOp();
    if (!isa_and_present<ReshapeOp, arith::NegFOp, BroadcastOp, SliceOp, ConcatOp>(op))
      return {sign, element};
    const int64_t size = lastSize(element.tensor), row = element.index / size;
    int64_t column = element.index % size;
    element.tensor = op->getOperand(0);
    if (isa<arith::NegFOp>(op)) {
      sign = -sign;
    } else if (auto broadcast = dyn_cast<BroadcastOp>(op)) {
      element.index = indexBeforeBroadcast(broadcast, element.index);
    } else if (auto slice = dyn_cast<SliceOp>(op)) {
      element.index = row * lastSize(element.tensor) + slice.getBegin() + column;
    } else if (isa<ConcatOp>(op)) {
      for (unsigned next = 1; column >= lastSize(element.tensor); ++next) {
        column -= lastSize(element.tensor);
        element.tensor = op->getOperand(next);
      }
      element.index = row * lastSize(element.tensor) + column;
    }
  }
}

Monomial expandMatmul(Element element, Value stop) {
  const Monomial traced = trace(element, stop);
  auto multiply = traced.left.tensor.getDefiningOp<arith::MulFOp>();
  if (!multiply || traced.left.tensor == stop)
    return traced;
  const Monomial left = trace({multiply.getLhs(), traced.left.index}, stop);
  const Monomial right = trace({multiply.getRhs(), traced.left.index}, stop);
  return {traced.sign * left.sign * right.sign, left.left, right.left};
}

/// The element as one or two monomials, which is as deep as a rotation goes.
Sum expand(Element element, Value stop) {
  const Monomial traced = trace(element, stop);
  Operation *op = traced.left.tensor == stop ? nullptr : traced.left.tensor.getDefiningOp();
  if (!isa_and_present<arith::AddFOp, arith::SubFOp>(op))
    return {traced};
  Sum sum = {expandMatmul({op->getOperand(0), traced.left.index}, stop),
             expandMatmul({op->getOperand(1), traced.left.index}, stop)};
  sum[0].sign *= traced.sign;
  sum[1].sign *= isa<arith::SubFOp>(op) ? -traced.sign : traced.sign;
  return sum;
}

struct Rotation {
  Value input, cos, sin;
  bool interleaved = false;

  /// What element `index` of heads of `size` channels would be.
  Sum at(int64_t index, int64_t size) const {
    const int64_t pairs = tokenWidth(cos.getType()), channel = index % size;
    if (channel >= 2 * pairs)
      return {{1, {input, index}}};
    const bool second = interleaved ? channel % 2 == 1 : channel >= pairs;
    const int64_t pair = interleaved ? channel / 2 : channel % pairs;
    const int64_t partner = index + (second ? -1 : 1) * (interleaved ? 1 : pairs);
    return {{1, {input, index}, {cos, pair}}, {second ? 1 : -1, {input, partner}, {sin, pair}}};
  }
};

/// Reads a rotation's operands off channel 0, which would be `x[0] cos[0] - x[partner] sin[0]`.
std::optional<Rotation> guessRotation(Value result) {
  Sum sum = expand({result, 0}, {});
  if (sum.size() != 2 || !sum[0].right.tensor || !sum[1].right.tensor || sum[0].sign == sum[1].sign)
    return std::nullopt;
  if (sum[0].sign < 0)
    std::swap(sum[0], sum[1]);
  const auto isSharedInput = [&](const Element &factor) {
    return tokenWidth(factor.tensor.getType()) == tokenWidth(result.getType()) &&
           (factor.tensor == sum[1].left.tensor || factor.tensor == sum[1].right.tensor);
  };
  if (!isSharedInput(sum[0].left))
    std::swap(sum[0].left, sum[0].right);
  if (!isSharedInput(sum[0].left))
    return std::nullopt;
  if (sum[1].left.tensor != sum[0].left.tensor)
    std::swap(sum[1].left, sum[1].right);
  return Rotation{sum[0].left.tensor, sum[0].right.tensor, sum[1].right.tensor,
                  sum[1].left.index == 1};
}

Status checkRotation(const Rotation &rotation, Value result) {
  const int64_t size = lastSize(result);
  if (rotation.cos.getType() != rotation.sin.getType() ||
      !hasTokenAxes(rotation.cos.getType(), 3, 3) || !hasTokenAxes(rotation.input.getType()) ||
      2 * lastSize(rotation.cos) > size)
    return fail("the two channels of a pair do not take one cosine and one sine of their token");
  if (tokenWidth(result.getType()) > kMaxCheckedElements)
    return fail("its heads have more than {} elements together", kMaxCheckedElements);
  for (int64_t index = 0; index < tokenWidth(result.getType()); ++index) {
    const Sum found = expand({result, index}, rotation.input), wanted = rotation.at(index, size);
    if (!std::is_permutation(found.begin(), found.end(), wanted.begin(), wanted.end()))
      return fail("channel {} of head {} is not part of a rotation", index % size, index / size);
  }
  return {};
}

void raise(Operation *op) {
  const Value result = op->getResult(0);
  const std::optional<Rotation> rotation = guessRotation(result);
  if (!rotation)
    return;
  if (const Status status = checkRotation(*rotation, result); !status.ok())
    return noteNotFused(op, "rope", status.message());
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  Value input = rotation->input;
  if (input.getType() != result.getType())
    input = ReshapeOp::create(builder, result.getType(), input);
  noteFused(op, "rope", "recognised in primitive ops");
  op->replaceAllUsesWith(
      RopeOp::create(builder, input, rotation->cos, rotation->sin, rotation->interleaved));
}

struct RaiseRope : impl::RaiseRopeBase<RaiseRope> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      // Backwards, so that a partial rotation is found whole before its rotating part is.
      for (Operation *op = &function.front().back(); op;) {
        if (isa<ConcatOp, ReshapeOp, arith::AddFOp, arith::SubFOp>(op) && !op->use_empty() &&
            hasTokenAxes(op->getResult(0).getType(), 4, 4))
          raise(op);
        Operation *visited = std::exchange(op, op->getPrevNode());
        if (isOpTriviallyDead(visited))
          visited->erase();
      }
  }
};

} // namespace
} // namespace llmc
