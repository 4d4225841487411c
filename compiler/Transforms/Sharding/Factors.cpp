#include "compiler/Transforms/Sharding/Factors.h"

#include "compiler/Analysis/Model.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

FactorRule elementwiseRule(Operation *op) {
  const Type type = op->getResult(0).getType();
  const std::string factors = std::string(hasTokenAxes(type) ? "bt" : "") +
                              std::string("cdefgh").substr(0, tokenShape(type).size());
  const SmallVector<std::string> operands(op->getNumOperands(), factors);
  return {.einsum = llvm::join(operands, ",") + "->" + factors,
          .linear = TypeSwitch<Operation *, const char *>(op)
                        .Case<arith::AddFOp, arith::SubFOp>([](auto) { return "01"; })
                        .Case([](arith::MulFOp) { return "0|1"; })
                        .Case<arith::NegFOp, arith::DivFOp>([](auto) { return "0"; })
                        .Default("")};
}

/// One static dimension, and the factors whose product it is.
struct Dimension {
  unsigned tensor;
  int64_t outer, size;
  StringRef factors;
};

void addDimensions(unsigned tensor, Value value, StringRef text, std::vector<Dimension> &all) {
  if (text.empty())
    return;
  text = text.drop_front(hasTokenAxes(value.getType()) ? kTokenAxes : 0);
  int64_t outer = 1;
  for (const int64_t size : tokenShape(value.getType())) {
    const size_t length = text.front() == '(' ? text.find(')') + 1 : 1;
    all.push_back({tensor, outer, size, text.take_front(length).trim("()")});
    text = text.drop_front(length);
    outer *= size;
  }
}

} // namespace

OpOperand &tensorOperand(OpOperand &use) {
  auto write = use.get().getDefiningOp<CacheWriteOp>();
  return write ? write.getInputMutable() : use;
}

Factors::Factors(Operation *op)
    : operands_(op->getNumOperands()), tensors_(operands_ + op->getNumResults()) {
  if (auto shardable = dyn_cast<ShardingOpInterface>(op))
    rule_ = shardable.getFactorRule();
  else if (isElementwise(op))
    rule_ = elementwiseRule(op);
  else
    return;

  std::vector<Dimension> dimensions;
  const auto listed = [](StringRef text) { return llvm::to_vector(llvm::split(text, ',')); };
  const auto [operands, results] = StringRef(rule_.einsum).split("->");
  for (const auto [use, text] : llvm::zip(op->getOpOperands(), listed(operands)))
    addDimensions(use.getOperandNumber(), tensorOperand(use).get(), text, dimensions);
  for (const auto [result, text] : llvm::zip(op->getResults(), listed(results)))
    addDimensions(resultTensor(result.getResultNumber()), result, text, dimensions);

  // A dimension with one unknown factor gives its size. A whole factor has a size of its own in
  // each dimension.
  llvm::SmallDenseMap<char, int64_t> sizes;
  if (rule_.sizeOfZ > 0)
    sizes['z'] = rule_.sizeOfZ;
  const auto solve = [&](const Dimension &dimension) {
    if (llvm::count_if(dimension.factors, [&](char each) { return !sizes.contains(each); }) > 1)
      return false;
    int64_t rest = dimension.size, outer = dimension.outer;
    for (const char factor : dimension.factors)
      rest /= sizes.lookup_or(factor, 1);
    for (const char factor : dimension.factors) {
      const int64_t size = sizes.lookup_or(factor, rest);
      if (!llvm::is_contained(rule_.whole, factor)) {
        sizes[factor] = size;
        tensors_[dimension.tensor].push_back({factor, outer, size});
      }
      outer *= size;
    }
    return true;
  };
  while (std::erase_if(dimensions, solve) > 0) {
  }
}

std::optional<FactorCut> Factors::factorAt(unsigned tensor, int64_t outer, int64_t ranks) const {
  for (const Span &span : tensors_[tensor])
    if (outer > 0 && outer % span.outer == 0 && span.size % (outer / span.outer * ranks) == 0)
      return FactorCut{span.factor, outer / span.outer};
  return std::nullopt;
}

int64_t Factors::outerIn(unsigned tensor, FactorCut cut) const {
  for (const Span &span : tensors_[tensor])
    if (span.factor == cut.factor)
      return span.outer * cut.outer;
  return Sharding::kWhole;
}

SmallVector<SmallVector<unsigned, 2>, 2> Factors::linearSets() const {
  SmallVector<SmallVector<unsigned, 2>, 2> sets;
  for (const StringRef digits : llvm::split(rule_.linear, '|'))
    if (!digits.empty())
      sets.push_back(
          llvm::map_to_vector<2>(digits, [](char each) -> unsigned { return each - '0'; }));
  return sets;
}

} // namespace llmc
