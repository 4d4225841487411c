#include "compiler/Target/Llvm.h"

#include "mlir/ExecutionEngine/OptUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/Transforms/Vectorize/LoadStoreVectorizer.h"

#include <mutex>

namespace llmc {
namespace {

Result<std::unique_ptr<llvm::TargetMachine>> machineFor(const Architecture &target) {
  static std::once_flag initialised;
  std::call_once(initialised, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    // joinNeighbouringAccesses() takes its place.
    constexpr llvm::StringLiteral kNoVectorizer = "disable-nvptx-load-store-vectorizer";
    if (llvm::cl::Option *option = llvm::cl::getRegisteredOptions().lookup(kNoVectorizer))
      option->addOccurrence(0, kNoVectorizer, "true");
  });
  const llvm::Triple triple(target.triple());
  std::string error;
  const llvm::Target *backend = llvm::TargetRegistry::lookupTarget(triple, error);
  if (!backend)
    return fail("LLVM has no back end for {}: {}", triple.str(), error);
  // PTX 8.0 has all that the kernels use. LLVM picks the version for GPUs that came later.
  const char *features = target.isCuda() && target.computeCapability <= 90 ? "+ptx80" : "";
  // LLVM avoids whole AVX-512 vectors lest they lower the clock, which the kernels have done
  // anyway.
  if (target.name == "x86-64-v4")
    features = "-prefer-256-bit";
  // Never an "a" variant, whose PTX no later GPU would take.
  const std::string processor =
      target.isCuda() ? fmt::format("sm_{}", target.computeCapability) : target.name;
  return std::unique_ptr<llvm::TargetMachine>(
      backend->createTargetMachine(triple, processor, features, {}, llvm::Reloc::PIC_, std::nullopt,
                                   llvm::CodeGenOptLevel::Default));
}

/// The optimiser takes vector loads apart, and this joins them again. It is not told of the target:
/// knowing that PTX can ignore lanes, it would widen a load of three elements to four, and so read
/// past the end of a tensor.
void joinNeighbouringAccesses(llvm::Module &module) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder;
  builder.registerFunctionAnalyses(functions);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  llvm::createModuleToFunctionPassAdaptor(llvm::LoadStoreVectorizerPass()).run(module, modules);
}

} // namespace

Status optimise(llvm::Module &module, const Architecture &target) {
  LLMC_ASSIGN(const std::unique_ptr<llvm::TargetMachine> machine, machineFor(target));
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  if (llvm::Error error = mlir::makeOptimizingTransformer(2, 0, machine.get())(&module))
    return fail("LLVM's optimiser failed: {}", llvm::toString(std::move(error)));
  if (target.isCuda())
    joinNeighbouringAccesses(module);
  return {};
}

/// The x86 backend widens a select of bf16 to f32 and calls this to narrow it again, which is
/// exact. Debian 12's libgcc lacks the function.
static void defineTruncationToBf16(llvm::Module &module) {
  llvm::IRBuilder<> builder(module.getContext());
  llvm::Function *function = llvm::Function::Create(
      llvm::FunctionType::get(builder.getBFloatTy(), builder.getFloatTy(), false),
      llvm::Function::ExternalLinkage, "__truncsfbf2", module);
  function->setVisibility(llvm::Function::HiddenVisibility);
  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", function));
  llvm::Value *bits = builder.CreateBitCast(function->getArg(0), builder.getInt32Ty());
  bits = builder.CreateTrunc(builder.CreateLShr(bits, 16), builder.getInt16Ty());
  builder.CreateRet(builder.CreateBitCast(bits, builder.getBFloatTy()));
}

Result<std::string> emitWithLlvm(llvm::Module &module, const Architecture &target) {
  LLMC_TRY(optimise(module, target));
  if (!target.isCuda())
    defineTruncationToBf16(module);
  LLMC_ASSIGN(const std::unique_ptr<llvm::TargetMachine> machine, machineFor(target));
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  const auto kind =
      target.isCuda() ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile;
  if (machine->addPassesToEmitFile(passes, stream, nullptr, kind))
    return fail("LLVM cannot emit code for {}", target.name);
  passes.run(module);
  return std::string(bytes);
}

} // namespace llmc
