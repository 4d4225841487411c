#include "compiler/Codegen/SideBySide.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace llmc {
namespace {

ArrayRef<int64_t> launchOf(func::FuncOp kernel) {
  return kernel->getAttrOfType<DenseI64ArrayAttr>(kLaunchAttribute);
}

/// A generated kernel reads it once, outside any branch.
Operation *findBlockIndex(func::FuncOp kernel) {
  return *llvm::find_if(kernel.getOps<LLVM::CallIntrinsicOp>(), [](LLVM::CallIntrinsicOp call) {
    return call.getIntrin().ends_with("ctaid.x");
  });
}

} // namespace

func::FuncOp buildSideBySide(ModuleOp code, StringRef name, ArrayRef<func::FuncOp> kernels) {
  SmallVector<int64_t> launch = {launchOf(kernels.front())[0]};
  size_t pointers = 0;
  for (func::FuncOp kernel : kernels) {
    if (launchOf(kernel)[0] != launch[0])
      return {};
    llvm::append_range(launch, launchOf(kernel).drop_front());
    pointers += kernel.getNumArguments() - 1;
  }
  auto builder = ImplicitLocOpBuilder::atBlockEnd(kernels.front()->getLoc(), code.getBody());
  func::FuncOp joined = startFunction(builder, name, pointers, builder.getI64Type());
  joined->setAttr(kLaunchAttribute, builder.getDenseI64ArrayAttr(launch));

  const auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, value, 64);
  };
  const Value rows = joined.getArgument(pointers);
  Value block = builder.clone(*findBlockIndex(kernels.front()))->getResult(0);
  ArrayRef<BlockArgument> arguments = joined.getArguments();
  for (func::FuncOp kernel : kernels) {
    const Value items = arith::MulIOp::create(builder, rows, constant(launchOf(kernel)[1]));
    const Value blocks = arith::TruncIOp::create(
        builder, block.getType(),
        arith::CeilDivUIOp::create(builder, items, constant(launchOf(kernel)[2])));
    // A block of an earlier kernel has wrapped around to a large number.
    auto isOwn = scf::IfOp::create(
        builder, arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, block, blocks));

    IRMapping values;
    values.map(kernel.getArguments().drop_back(), arguments);
    values.map(kernel.getArguments().back(), rows);
    Operation *index = findBlockIndex(kernel);
    values.map(index->getResult(0), block);
    OpBuilder inside(isOwn.thenBlock()->getTerminator());
    for (Operation &op : kernel.front().without_terminator())
      if (&op != index)
        inside.clone(op, values);
    block = arith::SubIOp::create(builder, block, blocks);
    arguments = arguments.drop_front(kernel.getNumArguments() - 1);
  }
  return joined;
}

} // namespace llmc
