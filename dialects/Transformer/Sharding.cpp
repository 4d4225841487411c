// The sharding attribute's syntax, and the ops whose result depends on the rank.
#include "dialects/Transformer/Loops.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

namespace llmc::transformer {
using namespace loops;
using loops::Builder;
namespace {

/// By the negated state.
constexpr std::array<StringLiteral, 3> kStateNames = {"whole", "sum", "max"};

/// Arithmetic on an index, with constants.
struct Index {
  Builder &builder;
  Value value;

  template <typename Op>
  Index with(int64_t constant) const {
    return {builder, Op::create(builder, value, arith::ConstantIndexOp::create(builder, constant))};
  }
  Index operator*(int64_t constant) const { return with<arith::MulIOp>(constant); }
  Index operator/(int64_t constant) const { return with<arith::DivUIOp>(constant); }
  Index operator%(int64_t constant) const { return with<arith::RemUIOp>(constant); }
  Index operator+(const Index &other) const {
    return {builder, arith::AddIOp::create(builder, value, other.value)};
  }
};

Index asIndex(Builder &builder, Value integer) {
  return {builder, arith::IndexCastOp::create(builder, builder.getIndexType(), integer)};
}

Index coordinate(Builder &builder, Value coordinates, CutAttr cut) {
  const Value axis = arith::ConstantIndexOp::create(builder, cut.getAxis());
  return asIndex(builder, tensor::ExtractOp::create(builder, coordinates, axis));
}

} // namespace

Attribute ShardingAttr::parse(AsmParser &parser, Type) {
  SmallVector<int64_t> states;
  const auto parseState = [&]() -> ParseResult {
    for (const auto [index, name] : llvm::enumerate(kStateNames))
      if (succeeded(parser.parseOptionalKeyword(name))) {
        states.push_back(-static_cast<int64_t>(index));
        return success();
      }
    if (parser.parseInteger(states.emplace_back()))
      return failure();
    if (states.back() < 1)
      return parser.emitError(parser.getNameLoc(), "expected whole, sum, max or a positive number");
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, parseState))
    return {};
  return get(parser.getContext(), states);
}

void ShardingAttr::print(AsmPrinter &printer) const {
  printer << '<';
  llvm::interleaveComma(getStates(), printer, [&](int64_t state) {
    if (state > 0)
      printer << state;
    else
      printer << kStateNames[-state];
  });
  printer << '>';
}

StringRef CollectiveOp::getStorageCodes() {
  if (!getType().getElementType().isF32())
    return "";
  return getNarrow() ? "n:n" : "w:w";
}

SmallVector<Value> KeepShareOp::decompose(Builder &builder) {
  return {parallel(builder, getType(), {}, [&](Builder &inner, ValueRange) -> Value {
    auto indices = llvm::map_to_vector(llvm::seq<int64_t>(getType().getRank()),
                                       [&](int64_t loop) { return loopIndex(inner, loop); });
    const ArrayRef<int64_t> whole = tokenShape(getInput().getType());
    for (const CutAttr cut : getCuts().getAsRange<CutAttr>()) {
      Value &place = indices[indices.size() - whole.size() + cut.getDimension()];
      const Index local{inner, place};
      const Index start = coordinate(inner, getCoordinates(), cut) * cut.getRun();
      const int64_t round = cut.getRun() * cut.getRanks();
      // A share of one run needs no division, and so its loop can be vectorised.
      place = (round == whole[cut.getDimension()]
                   ? start + local
                   : local / cut.getRun() * round + start + local % cut.getRun())
                  .value;
    }
    return tensor::ExtractOp::create(inner, getInput(), indices);
  })};
}

namespace {

Value localId(Builder &builder, Value wholeId, ArrayAttr cuts) {
  Value id = asIndex(builder, wholeId).value;
  for (const Attribute each : llvm::reverse(cuts)) {
    const auto cut = cast<CutAttr>(each);
    const Index whole{builder, id};
    id = (whole / (cut.getRun() * cut.getRanks()) * cut.getRun() + whole % cut.getRun()).value;
  }
  return arith::IndexCastOp::create(builder, builder.getI32Type(), id);
}

/// `owned` if this rank's share holds the id, and else `other`.
Value ifOwned(Builder &builder, auto op, Value id, Value owned, Value other) {
  for (const Attribute each : op.getCuts()) {
    const auto cut = cast<CutAttr>(each);
    const Index owner = asIndex(builder, id) / cut.getRun() % cut.getRanks();
    const Value matches =
        arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, owner.value,
                              coordinate(builder, op.getCoordinates(), cut).value);
    owned = arith::SelectOp::create(builder, matches, owned, other);
  }
  return owned;
}

} // namespace

SmallVector<Value> LocalIdsOp::decompose(Builder &builder) {
  return {parallel(builder, getType(), leading(getInput()), [&](Builder &inner, ValueRange ids) {
    return localId(inner, ids[0], getCuts());
  })};
}

SmallVector<Value> OwnsIdsOp::decompose(Builder &builder) {
  return {parallel(builder, getType(), leading(getInput()), [&](Builder &inner, ValueRange ids) {
    const Term one(inner, arith::ConstantOp::create(inner, inner.getF32FloatAttr(1)));
    return ifOwned(inner, *this, ids[0], one, one.constant(0));
  })};
}

SmallVector<Value> OwnExpertsOp::decompose(Builder &builder) {
  return {parallel(builder, getType(), leading(getInput()), [&](Builder &inner, ValueRange ids) {
    return ifOwned(inner, *this, ids[0], localId(inner, ids[0], getCuts()),
                   arith::ConstantIntOp::create(inner, -1, 32));
  })};
}

FactorRule KeepOwnedOp::getFactorRule() {
  const std::string factors = std::string("btkcdefg").substr(0, tensorType(getInput()).getRank());
  return {factors + ",btk->" + factors, "k", "0"};
}

SmallVector<Value> ColumnIdsOp::decompose(Builder &builder) {
  return {parallel(builder, getType(), {}, [&](Builder &inner, ValueRange) -> Value {
    const Value id = arith::IndexCastOp::create(inner, inner.getI32Type(), loopIndex(inner, 0));
    return arith::SIToFPOp::create(inner, inner.getF32Type(), id);
  })};
}

} // namespace llmc::transformer
