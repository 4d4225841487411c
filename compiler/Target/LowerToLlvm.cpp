#include "compiler/Codegen/Codegen.h"
#include "compiler/Target/CompileCache.h"
#include "compiler/Target/Llvm.h"
#include "kernels/cuda/plan/Nvrtc.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/IR/Module.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;

namespace llmc {
namespace {

/// Changes when LlvmBackend.cpp makes other code of the same input, so that no cache has the old.
constexpr std::string_view kBackendRevision = "4";

/// Rewrites the ops that have no instruction as arithmetic, and on the CPU those that would be a
/// library call, which does not vectorise.
LogicalResult expand(ModuleOp code, const Architecture &target) {
  RewritePatternSet patterns(code.getContext());
  math::populateExpansionPatterns(patterns, {"clampf"});
  if (target.isCuda())
    return applyPatternsGreedily(code, std::move(patterns));
  // These three are good to a few units in the last place. The sine's polynomial is not, at the
  // angles of late positions. Without an FMA instruction, each term would be a call of its own.
  if (target.name == "x86-64-v3" || target.name == "x86-64-v4")
    populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
      return llvm::is_contained({"math.exp", "math.tanh", "math.erf"}, name);
    });
  arith::populateExpandBFloat16Patterns(patterns);
  return applyPatternsGreedily(code, std::move(patterns));
}

LogicalResult convert(ModuleOp code, const Architecture &target) {
  MLIRContext *context = code.getContext();
  context->loadDialect<cf::ControlFlowDialect>();
  registerBuiltinDialectTranslation(*context);
  registerLLVMDialectTranslation(*context);
  if (failed(expand(code, target)))
    return failure();

  const LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  if (target.isCuda())
    populateLibDeviceConversionPatterns(types, patterns, /*benefit=*/2);
  else
    populateMathToLibmConversionPatterns(patterns, /*benefit=*/0);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateSCFToControlFlowConversionPatterns(patterns);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  ub::populateUBToLLVMConversionPatterns(types, patterns);
  populateFuncToLLVMConversionPatterns(types, patterns);
  LLVMConversionTarget legal(*context);
  legal.addLegalOp<ModuleOp>();
  return applyFullConversion(code, legal, std::move(patterns));
}

Result<std::unique_ptr<llvm::Module>> translate(ModuleOp code, llvm::LLVMContext &context) {
  if (std::unique_ptr<llvm::Module> module = translateModuleToLLVMIR(code, context, "llmc"))
    return module;
  return fail("the generated code does not translate to LLVM IR");
}

} // namespace

Status lowerToLlvmDialect(ModuleOp code, const Architecture &target) {
  for (auto function : llvm::make_early_inc_range(code.getOps<func::FuncOp>()))
    if (target.isCuda() && function->hasAttr(kOperandsAttribute))
      function.erase();
  return succeeded(convert(code, target)) ? Status()
                                          : fail("an op cannot be compiled for {}", target.name);
}

Result<std::string> printLlvmIr(ModuleOp module, const Architecture &target) {
  auto code = module.lookupSymbol<ModuleOp>(kCodeModule);
  LLMC_TRY(lowerToLlvmDialect(code, target));
  llvm::LLVMContext context;
  LLMC_ASSIGN(const std::unique_ptr<llvm::Module> translated, translate(code, context));
  if (target.isCuda())
    LLMC_TRY(makeKernels(*translated));
  LLMC_TRY(optimise(*translated, target));
  std::string text;
  llvm::raw_string_ostream(text) << *translated;
  return text;
}

Result<CodeModule> compileLowered(ModuleOp code, const Architecture &target) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  code.print(stream, OpPrintingFlags().useLocalScope());
  // Hosts of two kinds may share a cache, and "generic" is a name on both.
  const std::string platform = target.isCuda() ? nvrtcFingerprint() : llvm::sys::getProcessTriple();
  return compileCached(
      {text, target.name, LLVM_VERSION_STRING, kBackendRevision, platform},
      [&]() -> Result<CodeModule> {
        llvm::LLVMContext context;
        LLMC_ASSIGN(const std::unique_ptr<llvm::Module> module, translate(code, context));
        return target.isCuda() ? buildCubin(*module, target) : buildSharedObject(*module, target);
      });
}

} // namespace llmc
