// Each op's sharding rule.
#include "dialects/Transformer/Transformer.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;
using llvm::formatv;

namespace llmc::transformer {
namespace {

/// Factors for all axes but the last: "bt", "btc", "btcd" and so on.
std::string leadingFactors(Value value) {
  return std::string("btcdefg").substr(0, tensorType(value).getRank() - 1);
}

/// `pattern` has {0} for the leading factors of `value`.
FactorRule rule(const char *pattern, Value value, std::string whole = "", std::string linear = "") {
  return {formatv(pattern, leadingFactors(value)), std::move(whole), std::move(linear)};
}

/// For an op that works column by column, on activations of one shape and on vectors.
FactorRule columnwise(Operation *op, std::string whole = "", std::string linear = "") {
  const std::string all = leadingFactors(op->getResult(0)) + "o";
  const auto operands = llvm::map_to_vector(op->getOperandTypes(), [&](Type type) {
    return hasTokenAxes(type) ? all : std::string("o");
  });
  return {llvm::join(operands, ",") + "->" + all, std::move(whole), std::move(linear)};
}

FactorRule lookingUp(FactorRule rule, unsigned ids) {
  rule.ids = ids;
  return rule;
}

} // namespace

FactorRule EmbeddingOp::getFactorRule() { return lookingUp({"bt,vo->bto"}, 0); }
FactorRule LinearOp::getFactorRule() {
  return {getTransposed() ? "bti,io->bto" : "bti,oi->bto", "", "0|1"};
}
FactorRule BiasOp::getFactorRule() { return columnwise(*this); }
FactorRule RmsNormOp::getFactorRule() { return columnwise(*this, "o"); }
FactorRule LayerNormOp::getFactorRule() { return columnwise(*this, "o"); }
FactorRule SoftmaxOp::getFactorRule() { return columnwise(*this, "o"); }
FactorRule ActivationOp::getFactorRule() { return columnwise(*this); }
FactorRule BiasGeluOp::getFactorRule() { return columnwise(*this); }
FactorRule GluOp::getFactorRule() { return columnwise(*this); }
FactorRule ShardOp::getFactorRule() { return columnwise(*this); }

FactorRule ReduceOp::getFactorRule() {
  const bool sums = getKind() == Reduction::Sum;
  FactorRule result = rule("{0}i->{0}o", getInput(), "o", sums ? "0" : "");
  result.takesMaximum = !sums;
  return result;
}

FactorRule RotaryAnglesOp::getFactorRule() { return {"bt->btp,btp", "p"}; }
FactorRule RopeOp::getFactorRule() { return {"bthd,btp,btp->bthd", "dp", "0"}; }

FactorRule RouteOp::getFactorRule() { return {"bte->btk,btk", "ek"}; }
FactorRule TakeOp::getFactorRule() { return {"bte,btk->btk", "ek", "0"}; }
FactorRule ExpertLinearOp::getFactorRule() {
  const char *einsum = getTransposed()                       ? "btki,eio,btk->btko"
                       : getInput().getType().getRank() == 4 ? "btki,eoi,btk->btko"
                                                             : "bti,eoi,btk->btko";
  return lookingUp({einsum, "k", "0"}, 2);
}
FactorRule ExpertBiasOp::getFactorRule() { return lookingUp({"btk,eo->btko", "k"}, 0); }
FactorRule MixExpertsOp::getFactorRule() { return {"btko,btk->bto", "", "0|1"}; }

FactorRule ReshapeOp::getFactorRule() {
  // Peels common factors off the front of both shapes. What is left when the sizes stop dividing
  // each other has no counterpart, and stays whole.
  SmallVector<int64_t> shapes[] = {to_vector(tokenShape(getInput().getType())),
                                   to_vector(tokenShape(getType()))};
  SmallVector<std::string> axes[] = {SmallVector<std::string>(shapes[0].size()),
                                     SmallVector<std::string>(shapes[1].size())};
  char factor = 'c';
  for (size_t from = 0, to = 0; from < shapes[0].size() && to < shapes[1].size();) {
    const int64_t common = std::min(shapes[0][from], shapes[1][to]);
    if (std::max(shapes[0][from], shapes[1][to]) % common != 0)
      break;
    axes[0][from] += factor;
    axes[1][to] += factor++;
    shapes[0][from] /= common;
    shapes[1][to] /= common;
    from += shapes[0][from] == 1;
    to += shapes[1][to] == 1;
  }
  FactorRule result{.linear = "0"};
  for (const int side : {0, 1}) {
    result.einsum += side == 0 ? "bt" : "->bt";
    for (auto [factors, rest] : llvm::zip(axes[side], shapes[side])) {
      if (rest > 1 || factors.empty()) {
        factors += factor;
        result.whole += factor++;
      }
      result.einsum += factors.size() > 1 ? "(" + factors + ")" : factors;
    }
  }
  return result;
}

/// Slices and joins move whole blocks of `z` columns, and every block may be split alike. That is
/// how a fused QKV matrix is split by head.
FactorRule SliceOp::getFactorRule() {
  FactorRule result = rule("{0}(iz)->{0}(oz)", getInput(), "io", "0");
  result.sizeOfZ = std::gcd(std::gcd(getBegin(), getEnd()), lastSize(getInput()));
  return result;
}

void SliceOp::adaptToShares(TypeRange wholeOperands) {
  const int64_t ranks = tokenShape(wholeOperands[0]).back() / lastSize(getInput());
  setBegin(getBegin() / ranks);
  setEnd(getEnd() / ranks);
}

FactorRule ConcatOp::getFactorRule() {
  const std::string leading = leadingFactors(getResult());
  // Whole factors may share a letter: nothing propagates through them.
  const SmallVector<std::string> inputs(getNumOperands(), leading + "(iz)");
  FactorRule result{llvm::join(inputs, ",") + "->" + leading + "(oz)", "io"};
  for (const Value input : getInputs())
    result.sizeOfZ = std::gcd(result.sizeOfZ, lastSize(input));
  return result;
}

FactorRule BroadcastOp::getFactorRule() {
  const std::string to = leadingFactors(getResult()) + "o";
  const ArrayRef<int64_t> shape = tokenShape(getInput().getType());
  FactorRule result{.einsum = hasTokenAxes(getInput().getType()) ? "bt" : "", .linear = "0"};
  for (const auto [index, size] : llvm::enumerate(shape)) {
    const size_t axis = to.size() - shape.size() + index;
    const bool stretches = size != getType().getDimSize(axis);
    result.einsum += stretches ? static_cast<char>('A' + index) : to[axis];
    if (stretches)
      result.whole += result.einsum.back();
  }
  result.einsum += "->" + to;
  return result;
}

FactorRule SplatOp::getFactorRule() { return rule("->{0}o", getResult()); }

// The ops of derived steps.

FactorRule GatherRowsOp::getFactorRule() {
  const std::string all = std::string("btcdefgh").substr(0, getType().getRank());
  return {all + "->" + all, "t", "0"};
}

FactorRule ActivationGradientOp::getFactorRule() { return columnwise(*this, "", "0"); }
FactorRule BiasGeluGradientOp::getFactorRule() { return columnwise(*this, "", "0"); }
FactorRule GluGradientOp::getFactorRule() { return columnwise(*this, "", "0"); }
FactorRule NormalizeOp::getFactorRule() { return columnwise(*this, "o"); }
FactorRule NormalizeGradientOp::getFactorRule() { return columnwise(*this, "o", "0"); }
FactorRule LogprobGradientOp::getFactorRule() { return {"bt,btv,bt->btv", "v"}; }

FactorRule SumAxisOp::getFactorRule() {
  const std::string input = leadingFactors(getInput()) + "o";
  std::string result = input;
  result[getAxis()] = 'A';
  return {input + "->" + result, "A", "0"};
}

FactorRule SpreadAssignmentsOp::getFactorRule() { return {"btk,btk->bte", "ke", "0"}; }

FactorRule OuterProductOp::getFactorRule() {
  if (!getExperts())
    return {"bto,bti->oi", "", "0|1"};
  const bool perAssignment = getInput().getType().getRank() == 4;
  return lookingUp({perAssignment ? "btko,btki,btk->eoi" : "btko,bti,btk->eoi", "k", "0|1"}, 2);
}

FactorRule SumTokensOp::getFactorRule() {
  // The input may have more axes than the result, all of size 1 and in front.
  const std::string input = leadingFactors(getInput()) + "o";
  return {input + "->" + input.substr(input.size() - getType().getRank()), "", "0"};
}

FactorRule ScatterRowsOp::getFactorRule() {
  const bool perAssignment = getGradient().getType().getRank() == 4;
  return lookingUp(
      perAssignment ? FactorRule{"btko,btk->vo", "k", "0"} : FactorRule{"bto,bt->vo", "", "0"}, 1);
}

} // namespace llmc::transformer
