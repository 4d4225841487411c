#include "compiler/Codegen/Codegen.h"
#include "compiler/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace llmc {
#define GEN_PASS_DEF_GENERATECODE
#include "compiler/Passes.h.inc"

func::FuncOp startFunction(ImplicitLocOpBuilder &builder, StringRef name, size_t pointers,
                           TypeRange others) {
  SmallVector<Type> inputs(pointers, builder.getType<LLVM::LLVMPointerType>());
  llvm::append_range(inputs, others);
  auto function = func::FuncOp::create(builder, name, builder.getFunctionType(inputs, {}));
  builder.setInsertionPointToStart(function.addEntryBlock());
  builder.setInsertionPoint(func::ReturnOp::create(builder));
  return function;
}

func::FuncOp wrapForCpu(func::FuncOp function, size_t pointers) {
  ImplicitLocOpBuilder builder(function.getLoc(), function);
  func::FuncOp entry = startFunction(builder, function.getName(), 1,
                                     function.getArgumentTypes().drop_front(pointers));
  function.setName(entry.getName().str() + ".body");
  function.setPrivate();
  function->setAttr("llvm.linkage", builder.getAttr<LLVM::LinkageAttr>(LLVM::Linkage::Internal));

  const Type pointer = builder.getType<LLVM::LLVMPointerType>();
  SmallVector<Value> arguments;
  for (size_t index = 0; index < pointers; ++index) {
    // The memory plan keeps results apart from all else, and saying so lets LLVM vectorise.
    function.setArgAttr(index, LLVM::LLVMDialect::getNoAliasAttrName(), builder.getUnitAttr());
    const Value slot = LLVM::GEPOp::create(builder, pointer, pointer, entry.getArgument(0),
                                           ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(index)});
    arguments.push_back(LLVM::LoadOp::create(builder, pointer, slot));
  }
  llvm::append_range(arguments, entry.getArguments().drop_front());
  func::CallOp::create(builder, function, arguments);
  return entry;
}

namespace {

struct GenerateCode : impl::GenerateCodeBase<GenerateCode> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    const Result<Architecture> target = Architecture::parse(architecture.getValue());
    if (!target.ok()) {
      emitError(module.getLoc()) << target.status().message();
      return signalPassFailure();
    }
    auto builder = OpBuilder::atBlockEnd(module.getBody());
    auto code = ModuleOp::create(builder, module.getLoc(), kCodeModule);
    for (auto routine : module.getOps<func::FuncOp>()) {
      const OwningOpRef<func::FuncOp> copy = routine.clone();
      if (exec::kindOf(routine) == transformer::FusionKind::Generated)
        target->isCuda() ? buildCudaKernel(code, *copy, *target) : buildCpuKernel(code, *copy);
      else if (exec::kindOf(routine) == transformer::FusionKind::Projection)
        buildEpilogue(code, *copy, *target);
      for (Operation &op : routine.getOps())
        if (op.getNumRegions() > 0 && !op.getRegion(0).empty())
          buildScores(code, routine.getName(), &op, *target);
    }
  }
};

} // namespace
} // namespace llmc
