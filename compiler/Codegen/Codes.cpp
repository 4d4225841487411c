#include "compiler/Codegen/Codes.h"

#include "compiler/Analysis/Model.h"
#include "dialects/Transformer/Formula.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <bit>

using namespace mlir;

namespace llmc {
using transformer::Term;
namespace {

/// An i32, as a Term is an f32.
struct Bits {
  ImplicitLocOpBuilder &builder;
  Value value;

  static Bits of(ImplicitLocOpBuilder &builder, Value number) {
    return {builder, arith::BitcastOp::create(builder, builder.getI32Type(), number)};
  }
  Bits constant(int32_t number) const {
    return {builder, arith::ConstantIntOp::create(builder, number, 32)};
  }
  template <typename Op>
  Bits apply(const Bits &other) const {
    return {builder, Op::create(builder, value, other.value)};
  }

  Bits operator&(int32_t mask) const { return apply<arith::AndIOp>(constant(mask)); }
  Bits operator|(const Bits &other) const { return apply<arith::OrIOp>(other); }
  Bits operator+(const Bits &other) const { return apply<arith::AddIOp>(other); }
  Bits operator+(int32_t number) const { return *this + constant(number); }
  Bits operator<<(int32_t count) const { return apply<arith::ShLIOp>(constant(count)); }
  Bits operator>>(const Bits &count) const { return apply<arith::ShRUIOp>(count); }
  Bits operator>>(int32_t count) const { return *this >> constant(count); }

  Value narrowed(unsigned width) const {
    return arith::TruncIOp::create(builder, builder.getIntegerType(width), value);
  }
  Term asFloat() const {
    return {builder, arith::BitcastOp::create(builder, builder.getF32Type(), value)};
  }
  Term converted() const {
    return {builder, arith::SIToFPOp::create(builder, builder.getF32Type(), value)};
  }
};

/// With its exponent in the low bits of an f16's, a small float keeps its digits, subnormals too.
Term levelOfFloat(const Bits &code, DataType type) {
  const bool isByte = type == DataType::F8;
  const Bits half =
      isByte ? (code & 0x7f) << 7 | (code & 0x80) << 8 : (code & 7) << 9 | (code & 8) << 12;
  ImplicitLocOpBuilder &builder = code.builder;
  const Value narrow = arith::BitcastOp::create(builder, builder.getF16Type(), half.narrowed(16));
  return Term(builder, arith::ExtFOp::create(builder, builder.getF32Type(), narrow))
      .times(isByte ? 0x1p8 : 0x1p14);
}

class Decoder {
public:
  Decoder(ImplicitLocOpBuilder &builder, const EncodedMatrix &matrix, Value row, Value column)
      : builder_(builder), index_(builder), matrix_(matrix), row_(row), column_(column) {}

  Term byRow() {
    const Bits code = byteAt(index_.add(index_.times(row_, matrix_.columns), column_));
    const Term scale =
        floatAt(index_.add(index_.times(row_, 4), scalesOffset(matrix_.rows, matrix_.columns)),
                DataType::F32);
    return scale *
           (matrix_.encoding.isInteger() ? code.converted() : levelOfFloat(code, DataType::F8));
  }

  Term inGroups() {
    const Encoding &encoding = matrix_.encoding;
    const Grouping &grouping = encoding.grouping;
    const StripLayout layout(encoding, matrix_.columns);
    const auto factor = [&](int64_t groupsAt, int64_t multipliersAt) {
      const DataType type = grouping.scaleType;
      const Term shared = floatAt(place(layout, groupsAt, grouping.columns, byteSize(type)), type);
      return grouping.subColumns == 0
                 ? shared
                 : shared *
                       byteAt(place(layout, multipliersAt, grouping.subColumns, 1)).converted();
    };
    const Bits code = codeIn(layout);
    const Term level = encoding.isInteger() ? (code + -encoding.center()).converted()
                                            : levelOfFloat(code, encoding.element);
    const Term scaled = factor(0, layout.subScalesAt) * level;
    return grouping.offsets ? scaled + factor(layout.offsetsAt, layout.subOffsetsAt) : scaled;
  }

private:
  Value loadAt(Value offset, Type type) {
    const Value wide = arith::IndexCastOp::create(builder_, builder_.getI64Type(), offset);
    return LLVM::LoadOp::create(builder_, type,
                                LLVM::GEPOp::create(builder_, matrix_.pointer.getType(),
                                                    builder_.getI8Type(), matrix_.pointer, wide));
  }
  /// With its sign extended.
  Bits byteAt(Value offset) {
    return {builder_, arith::ExtSIOp::create(builder_, builder_.getI32Type(),
                                             loadAt(offset, builder_.getI8Type()))};
  }
  Term floatAt(Value offset, DataType type) {
    const Value stored = loadAt(offset, elementTypeOf(type, builder_.getContext()));
    return {builder_, type == DataType::F32
                          ? stored
                          : arith::ExtFOp::create(builder_, builder_.getF32Type(), stored)};
  }

  /// Of the row's entry in the array at `start`, which has `bytes` for each `columns` of a row.
  Value place(const StripLayout &layout, int64_t start, int64_t columns, int64_t bytes,
              int64_t planes = 1) {
    const Value strip =
        index_.add(index_.times(index_.divide(row_, kStripRows), layout.bytes), start);
    const Value entry =
        index_.add(index_.times(index_.divide(column_, columns), planes * kStripRows),
                   index_.remainder(row_, kStripRows));
    return index_.add(strip, index_.times(entry, bytes));
  }

  Bits codeIn(const StripLayout &layout) {
    const int64_t bits = bitsOf(matrix_.encoding.element);
    const Value inBlock = index_.add(place(layout, layout.codesAt, kBlockCodes, 4, bits),
                                     index_.remainder(column_, 4));
    const Value quad = index_.remainder(index_.divide(column_, 4), kBlockCodes / 4);
    // The bits that a quad has in the planes from `first` on, each of which has `width` for a quad.
    const auto field = [&](int64_t first, int32_t width) {
      const int64_t quadsInPlane = 8 / width;
      const Value plane = index_.add(index_.divide(quad, quadsInPlane), first);
      const Value shift = index_.times(index_.remainder(quad, quadsInPlane), width);
      const Bits byte = byteAt(index_.add(inBlock, index_.times(plane, StripLayout::kPlaneBytes)));
      const Bits count{builder_,
                       arith::IndexCastOp::create(builder_, builder_.getI32Type(), shift)};
      return (byte >> count) & ((1 << width) - 1);
    };
    if (bits == 8 || bits == 4)
      return field(0, static_cast<int32_t>(bits));
    return field(0, 4) | field(4, static_cast<int32_t>(bits) - 4) << 4;
  }

  ImplicitLocOpBuilder &builder_;
  Indices index_;
  const EncodedMatrix &matrix_;
  Value row_, column_;
};

/// To nearest, with ties to even. The magnitude is at most 448.
Bits toE4M3(ImplicitLocOpBuilder &builder, const Term &value) {
  constexpr int32_t kBiasDifference = (127 - 7) << 23;
  const Bits bits = Bits::of(builder, value), magnitude = bits & 0x7fffffff;
  // An f32 near 2^14 has the spacing of E4M3's subnormals.
  const Bits subnormal = Bits::of(builder, magnitude.asFloat().plus(0x1p14)) & 0x7f;
  const Bits normal = (magnitude + (0x7ffff - kBiasDifference) + ((magnitude >> 20) & 1)) >> 20;
  const Value isSmall = arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, magnitude.value,
                                              bits.constant(std::bit_cast<int32_t>(0x1p-6F)).value);
  const Bits code{builder,
                  arith::SelectOp::create(builder, isSmall, subnormal.value, normal.value)};
  return code | ((bits >> 24) & 0x80);
}

} // namespace

Value emitDecoding(ImplicitLocOpBuilder &builder, const EncodedMatrix &matrix, Value row,
                   Value column) {
  Decoder decoder(builder, matrix, row, column);
  return matrix.encoding.isGrouped() ? decoder.inGroups() : decoder.byRow();
}

std::pair<Value, Value> emitCacheEncoding(ImplicitLocOpBuilder &builder, DataType type, Value value,
                                          Value peak) {
  // Cutting it to bf16 takes off less than is added here, so no code overflows. NaN stays NaN.
  const double limit = type == DataType::I8 ? 127 : 448;
  const Term wide = Term(builder, peak).times((1 + 0x1p-7) / limit).plus(0x1p-100);
  const Bits scale = Bits::of(builder, wide) >> 16;
  const Term level = Term(builder, value) / (scale << 16).asFloat();
  // Floats of this size are whole numbers, so the addition does the rounding.
  const Bits code =
      type == DataType::I8 ? Bits::of(builder, level.plus(0x1.8p23)) : toE4M3(builder, level);
  return {code.narrowed(8), scale.narrowed(16)};
}

} // namespace llmc
