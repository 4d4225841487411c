#include "compiler/Analysis/Model.h"

#include "runtime/artifact/SlotFactor.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace llmc {

transformer::ModelOp findModel(ModuleOp module) {
  const auto models = llvm::to_vector(module.getOps<transformer::ModelOp>());
  if (models.size() == 1)
    return models.front();
  emitError(module.getLoc()) << "a model needs one `transformer.model` op, but this module has "
                             << models.size();
  return {};
}

Encoding encodingOf(Type element) {
  const auto encoded = dyn_cast<transformer::EncodedType>(element);
  return encoded ? encodingNamed(encoded.getName()).value_or(Encoding())
                 : Encoding{dataTypeOf(element)};
}

std::optional<Encoding> encodingOf(transformer::WeightOp weight) {
  return weight.getEncoding() ? encodingNamed(*weight.getEncoding()) : std::nullopt;
}

DataType dataTypeOf(Type element) {
  if (isa<transformer::EncodedType>(element))
    return encodingOf(element).element;
  if (element.isBF16())
    return DataType::BF16;
  if (element.isF16())
    return DataType::F16;
  if (element.isInteger(8) || element.isFloat(8))
    return element.isInteger() ? DataType::I8 : DataType::F8;
  return element.isF32() ? DataType::F32 : DataType::I32;
}

Type elementTypeOf(DataType type, MLIRContext *context) {
  Builder builder(context);
  const Type byDataType[] = {builder.getF32Type(), builder.getBF16Type(),
                             builder.getF16Type(), builder.getI32Type(),
                             builder.getI8Type(),  builder.getType<Float8E4M3FNType>()};
  return byDataType[static_cast<int>(type)];
}

StringRef scopeOf(Operation *op) {
  if (const auto scope = op->getAttrOfType<StringAttr>(transformer::kScopeAttribute))
    return scope;
  const auto scoped = dyn_cast<FusedLocWith<StringAttr>>(op->getLoc());
  return scoped ? scoped.getMetadata().getValue() : "";
}

Location withScope(Location location, StringAttr scope) {
  return FusedLoc::get(location.getContext(), {location}, scope);
}

bool isElementwise(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
         op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1;
}

bool isAdapterFactor(transformer::WeightOp weight) {
  return weight.getRole() == transformer::Role::Adapter ||
         weight.getName().starts_with(kSlotPrefix);
}

bool isTraining(Operation *op) {
  while (!isa<func::FuncOp>(op))
    op = op->getParentOp();
  return op->hasAttr(kTraining);
}

std::string substitute(std::string name, StringRef placeholder, int64_t number) {
  for (size_t at = 0; (at = name.find(placeholder, at)) != std::string::npos;)
    name.replace(at, placeholder.size(), std::to_string(number));
  return name;
}

void updateSignature(func::FuncOp function) {
  Block &body = function.front();
  function.setType(FunctionType::get(function.getContext(), body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

} // namespace llmc
