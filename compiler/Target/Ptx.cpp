#include "compiler/Target/Llvm.h"
#include "compiler/Target/ScratchFolder.h"
#include "kernels/toolkit/Toolkit.h"

#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/SourceMgr.h"

namespace llmc {
namespace {

Result<std::string> toolkitFile(std::string_view file) {
  if (std::string path = findInToolkit(file); !path.empty())
    return path;
  return fail("compiling for CUDA needs the CUDA Toolkit's {}; set CUDA_HOME, or use --target cpu",
              file);
}

/// Brings in the maths functions that the kernels call, as private copies.
Status linkLibdevice(llvm::Module &module) {
  LLMC_ASSIGN(const std::string path, toolkitFile(kLibdeviceFile));
  llvm::SMDiagnostic diagnostic;
  std::unique_ptr<llvm::Module> library =
      llvm::getLazyIRFileModule(path, diagnostic, module.getContext());
  if (!library)
    return fail("cannot read {}: {}", path, diagnostic.getMessage().str());
  module.setTargetTriple(library->getTargetTriple());
  module.setDataLayout(library->getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(library), llvm::Linker::LinkOnlyNeeded))
    return fail("cannot link {}", path);
  for (llvm::Function &function : module)
    if (!function.isDeclaration() && function.getCallingConv() != llvm::CallingConv::PTX_Kernel)
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
  return {};
}

Result<std::string> assemble(const std::string &ptx, const Architecture &target) {
  LLMC_ASSIGN(const std::string ptxas, toolkitFile(kPtxasFile));
  LLMC_ASSIGN(const std::unique_ptr<ScratchFolder> folder, ScratchFolder::create());
  const std::string input = folder->pathOf("code.ptx"), log = folder->pathOf("log");
  LLMC_TRY(writeFileAtomically(input, ptx));
  if (llvm::sys::ExecuteAndWait(ptxas,
                                {ptxas, "-arch", target.name, input, "-o", folder->pathOf("cubin")},
                                std::nullopt, {"", log, log}) == 0)
    return folder->read("cubin");
  const Result<std::string> messages = folder->read("log");
  return fail("{} failed: {}", ptxas, messages.ok() ? llvm::StringRef(*messages).trim().str() : "");
}

} // namespace

Status makeKernels(llvm::Module &module) {
  for (llvm::Function &function : module)
    if (!function.isDeclaration())
      function.setCallingConv(llvm::CallingConv::PTX_Kernel);
  return linkLibdevice(module);
}

Result<CodeModule> buildCubin(llvm::Module &module, const Architecture &target) {
  LLMC_TRY(makeKernels(module));
  LLMC_ASSIGN(std::string ptx, emitWithLlvm(module, target));
  LLMC_ASSIGN(std::string cubin, assemble(ptx, target));
  return CodeModule{std::move(cubin), std::move(ptx)};
}

} // namespace llmc
