// Turns attention's `scores` region into the function that its kernels call, with its slope.
#include "compiler/Codegen/Codegen.h"
#include "dialects/Transformer/Formula.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace llmc {
using namespace transformer;
namespace {

/// Of `result` by `score`, through `ops`, which compute the one from the other.
Value buildSlope(ImplicitLocOpBuilder &builder, ArrayRef<Operation *> ops, Value score,
                 Value result) {
  const Term term(builder, score);
  DenseMap<Value, Value> slopes = {{result, term.constant(1)}};
  for (Operation *op : llvm::reverse(ops)) {
    auto rule = dyn_cast<DifferentiableOpInterface>(op);
    const Value slope = slopes.lookup(op->getResult(0));
    if (!rule || !slope)
      continue;
    for (const auto [operand, share] :
         llvm::zip_equal(op->getOperands(), rule.buildGradients(builder, slope)))
      if (Value &sum = slopes[operand]; share)
        sum = sum ? arith::AddFOp::create(builder, sum, share) : share;
  }
  const Value slope = slopes.lookup(score);
  return slope ? slope : term.constant(0);
}

/// `arguments` has a head's value even if the region takes none.
void emitScore(ImplicitLocOpBuilder &builder, Operation *attention, ValueRange arguments,
               Value scoreAddress, Value slopeAddress) {
  Block &body = attention->getRegion(0).front();
  IRMapping values;
  values.map(body.getArguments(), arguments.take_front(body.getNumArguments()));
  const auto ops = llvm::map_to_vector(body.without_terminator(),
                                       [&](Operation &op) { return builder.clone(op, values); });
  const Value result = values.lookup(body.getTerminator()->getOperand(0));
  LLVM::StoreOp::create(builder, result, scoreAddress);
  if (isa<AttentionGradientOp>(attention))
    LLVM::StoreOp::create(builder, buildSlope(builder, ops, arguments[0], result), slopeAddress);
}

} // namespace

void buildScores(ModuleOp code, StringRef name, Operation *attention, const Architecture &target) {
  auto builder = ImplicitLocOpBuilder::atBlockEnd(attention->getLoc(), code.getBody());
  const Type f32 = builder.getF32Type(), i32 = builder.getI32Type();
  func::FuncOp function =
      startFunction(builder, name, 2, {target.isCuda() ? f32 : i32, f32, f32, f32});
  const ValueRange arguments = function.getArguments();
  if (target.isCuda()) {
    function->setAttr(kOperandsAttribute, builder.getDenseI64ArrayAttr({}));
    return emitScore(builder, attention, arguments.drop_front(2), arguments[0], arguments[1]);
  }

  const Value zero = arith::ConstantIntOp::create(builder, 0, 32);
  auto keys =
      scf::ForOp::create(builder, zero, arguments[2], arith::ConstantIntOp::create(builder, 1, 32));
  builder.setInsertionPointToStart(keys.getBody());
  const auto elementOf = [&](Value array) -> Value {
    return LLVM::GEPOp::create(builder, array.getType(), f32, array, keys.getInductionVar());
  };
  const Value scoreAddress = elementOf(arguments[0]), slopeAddress = elementOf(arguments[1]);
  const Value score = LLVM::LoadOp::create(builder, f32, scoreAddress);
  const Value key =
      Term(builder, arguments[4]) + arith::SIToFPOp::create(builder, f32, keys.getInductionVar());
  emitScore(builder, attention, {score, arguments[3], key, arguments[5]}, scoreAddress,
            slopeAddress);
}

} // namespace llmc
