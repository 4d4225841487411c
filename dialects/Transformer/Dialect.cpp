// Registration, and the parts of the assembly format that ODS cannot spell.
#include "dialects/Transformer/Transformer.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include <charconv>

using namespace mlir;

namespace {

ParseResult parseFiniteFloat(OpAsmParser &parser, float &value) {
  const SMLoc place = parser.getCurrentLocation();
  double parsed = 0;
  if (parser.parseFloat(parsed))
    return failure();
  value = static_cast<float>(parsed);
  if (!std::isfinite(value))
    return parser.emitError(place) << parsed << " is not a finite f32";
  return success();
}

/// The shortest digits that read back the same: 1.0e-05 where MLIR would print 9.99999974E-6.
void printShortest(OpAsmPrinter &printer, float value) {
  char digits[32];
  const StringRef text(digits, std::to_chars(digits, std::end(digits), value).ptr - digits);
  const StringRef mantissa = text.take_until([](char character) { return character == 'e'; });
  printer << mantissa << (mantissa.contains('.') ? "" : ".0") << text.substr(mantissa.size());
}

ParseResult parseFloat(OpAsmParser &parser, FloatAttr &attribute) {
  float value = 0;
  if (parseFiniteFloat(parser, value))
    return failure();
  attribute = parser.getBuilder().getF32FloatAttr(value);
  return success();
}

void printFloat(OpAsmPrinter &printer, Operation *, FloatAttr attribute) {
  printShortest(printer, attribute.getValue().convertToFloat());
}

ParseResult parseFloats(OpAsmParser &parser, DenseF32ArrayAttr &attribute) {
  SmallVector<float> values;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        return parseFiniteFloat(parser, values.emplace_back());
      }))
    return failure();
  attribute = parser.getBuilder().getDenseF32ArrayAttr(values);
  return success();
}

void printFloats(OpAsmPrinter &printer, Operation *, DenseF32ArrayAttr attribute) {
  printer << '[';
  llvm::interleaveComma(attribute.asArrayRef(), printer,
                        [&](float value) { printShortest(printer, value); });
  printer << ']';
}

ParseResult parsePerHead(OpAsmParser &parser,
                         SmallVectorImpl<OpAsmParser::UnresolvedOperand> &vectors,
                         SmallVectorImpl<Type> &types, UnitAttr &sinks) {
  for (const StringRef keyword : {"sinks", "per_head"}) {
    if (failed(parser.parseOptionalKeyword(keyword)))
      continue;
    if (keyword == "sinks")
      sinks = parser.getBuilder().getUnitAttr();
    if (parser.parseLParen() || parser.parseOperand(vectors.emplace_back()) ||
        parser.parseColonType(types.emplace_back()) || parser.parseRParen())
      return failure();
  }
  return success();
}

void printPerHead(OpAsmPrinter &printer, Operation *, OperandRange vectors, TypeRange,
                  UnitAttr sinks) {
  for (const auto [index, vector] : llvm::enumerate(vectors))
    printer << (sinks && index == 0 ? " sinks(" : " per_head(") << vector << " : "
            << vector.getType() << ')';
}

ParseResult parseKeyAndValue(OpAsmParser &parser, Type &key, Type &value) {
  if (parser.parseType(key))
    return failure();
  value = key;
  return succeeded(parser.parseOptionalComma()) ? parser.parseType(value) : ParseResult::success();
}

void printKeyAndValue(OpAsmPrinter &printer, Operation *, Type key, Type value) {
  printer << key;
  if (value != key)
    printer << ", " << value;
}

} // namespace

#include "dialects/Transformer/Dialect.cpp.inc"
#include "dialects/Transformer/Enums.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/Transformer/Types.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/Transformer/Attributes.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/Transformer/Ops.cpp.inc"

void llmc::transformer::TransformerDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialects/Transformer/Types.cpp.inc"
      >();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/Transformer/Attributes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialects/Transformer/Ops.cpp.inc"
      >();
  attachElementwiseGradients(*getContext());
}

void llmc::transformer::RotaryAnglesOp::getAsmResultNames(OpAsmSetValueNameFn name) {
  name(getCos(), "cos");
  name(getSin(), "sin");
}

void llmc::transformer::RouteOp::getAsmResultNames(OpAsmSetValueNameFn name) {
  name(getWeights(), "weights");
  name(getExperts(), "experts");
}

void llmc::transformer::YieldOp::build(OpBuilder &, OperationState &) {}
