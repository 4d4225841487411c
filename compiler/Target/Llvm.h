// From generated functions to machine code, through LLVM.
#pragma once

#include "compiler/Target/Architecture.h"
#include "runtime/artifact/Artifact.h"

#include "mlir/IR/BuiltinOps.h"

namespace llvm {
class Module;
} // namespace llvm

namespace llmc {

/// Lowers `code`, in place, to the LLVM dialect. On CUDA it drops the epilogues, which reach the
/// tuned kernels as C++.
Status lowerToLlvmDialect(mlir::ModuleOp code, const Architecture &target);

/// A shared object, or a cubin with its PTX. Only reads `code`, so it may run beside other work.
Result<CodeModule> compileLowered(mlir::ModuleOp code, const Architecture &target);

/// The optimised LLVM IR of a module that has passed the codegen stage. Uses up its generated code.
Result<std::string> printLlvmIr(mlir::ModuleOp module, const Architecture &target);

/// Makes each function of `module` a CUDA kernel, and brings in the maths that they call.
Status makeKernels(llvm::Module &module);
Status optimise(llvm::Module &module, const Architecture &target);
/// Optimises `module` for the target and emits an object file, or PTX.
Result<std::string> emitWithLlvm(llvm::Module &module, const Architecture &target);

Result<CodeModule> buildSharedObject(llvm::Module &module, const Architecture &target);
Result<CodeModule> buildCubin(llvm::Module &module, const Architecture &target);

} // namespace llmc
