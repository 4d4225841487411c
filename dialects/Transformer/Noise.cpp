// All that passes ask of dropout and of the ops that it becomes.
#include "dialects/Transformer/Loops.h"

using namespace mlir;

namespace llmc::transformer {

using loops::Builder;

namespace {

/// An f32 holds every whole number up to here.
constexpr double kLevels = 0x1p24;
constexpr int kSpareBits = 32 - 24;
constexpr uint32_t kGoldenRatio = 0x9e3779b9;

Value word(Builder &builder, uint32_t bits) {
  return arith::ConstantIntOp::create(builder, static_cast<int32_t>(bits), 32);
}

/// MurmurHash3's finaliser, a bijection that keeps 0.
Value scramble(Builder &builder, Value bits) {
  const auto fold = [&](uint32_t shift) {
    bits = arith::XOrIOp::create(builder, bits,
                                 arith::ShRUIOp::create(builder, bits, word(builder, shift)));
  };
  fold(16);
  bits = arith::MulIOp::create(builder, bits, word(builder, 0x85ebca6b));
  fold(13);
  bits = arith::MulIOp::create(builder, bits, word(builder, 0xc2b2ae35));
  fold(16);
  return bits;
}

/// A whole number below kLevels.
Term draw(Builder &builder, Value key, Value counter, uint32_t offset) {
  const Value place = arith::AddIOp::create(
      builder, arith::FPToSIOp::create(builder, builder.getI32Type(), counter),
      word(builder, offset));
  const Value step = arith::MulIOp::create(builder, place, word(builder, kGoldenRatio));
  const Value bits = scramble(builder, arith::AddIOp::create(builder, key, step));
  const Value high = arith::ShRUIOp::create(builder, bits, word(builder, kSpareBits));
  return {builder, arith::SIToFPOp::create(builder, builder.getF32Type(), high)};
}

Term fromDraw(NoiseKind kind, Term level, double rate) {
  if (kind == NoiseKind::Seed)
    return level.plus(1);
  if (kind == NoiseKind::Jitter)
    return level.times(2 * rate / kLevels).plus(1 - rate);
  return level.constant(rate < 1 ? 1 / (1 - rate) : 0)
      .where(level, arith::CmpFPredicate::OGE, level.constant(rate * kLevels));
}

std::string allFactors(Value value) {
  return std::string("btcdefgh").substr(0, tensorType(value).getRank());
}

} // namespace

SmallVector<Value> NoiseOp::decompose(Builder &builder) {
  const auto element = [&](Builder &inner, ValueRange at) -> Value {
    const Term value =
        fromDraw(getKind(), draw(inner, at[0], at[1], getOffset()), getRate().convertToFloat());
    const Value isOff =
        arith::CmpIOp::create(inner, arith::CmpIPredicate::eq, at[0], word(inner, 0));
    return arith::SelectOp::create(inner, isOff,
                                   value.constant(getKind() == NoiseKind::Seed ? 0 : 1), value);
  };
  return {loops::parallel(builder, getType(),
                          {loops::leading(getKeys()), loops::leading(getCounters())}, element)};
}

SmallVector<Value> NextKeysOp::decompose(Builder &builder) {
  return {loops::parallel(builder, getType(), loops::leading(getKeys()),
                          [](Builder &inner, ValueRange at) { return scramble(inner, at[0]); })};
}

FactorRule DropoutOp::getFactorRule() {
  return {allFactors(getInput()) + "->" + allFactors(getInput())};
}
FactorRule NoiseOp::getFactorRule() {
  return {"bt," + allFactors(getResult()) + "->" + allFactors(getResult())};
}

// Integer work counts as no FLOPs.
TokenCost DropoutOp::getTokenCost() { return {}; }
TokenCost NoiseOp::getTokenCost() { return {}; }
TokenCost NextKeysOp::getTokenCost() { return {}; }

} // namespace llmc::transformer
