// RUN: llmc compile %examples/parallel-block.mlir --arch sm_90 --compile-to codegen | FileCheck %s --check-prefix=SM90
// RUN: llmc compile %examples/parallel-block.mlir --arch sm_80 --compile-to codegen | FileCheck %s --check-prefix=SM80
// RUN: llmc compile %examples/parallel-block.mlir --arch generic --compile-to codegen | FileCheck %s --check-prefix=CPU

// A kernel that may start early touches nothing before its wait.
// SM90-LABEL: module @code
// SM90: func.func @feed_tokens_embedding
// SM90-NOT: llvm.load
// SM90: "griddepcontrol.wait;", "~{memory}"
// SM90: llvm.load

// SM80-LABEL: module @code
// SM80-NOT: griddepcontrol
// SM80: func.func @logprob
// SM80: llvm.nvvm.shfl.sync.bfly.f32

// CPU-LABEL: module @code
// CPU: func.func @feed_tokens_embedding(%{{.*}}: !llvm.ptr, %{{.*}}: i64, %{{.*}}: i64)
// CPU: func.func private @feed_tokens_embedding.body(%{{.*}}: !llvm.ptr {llvm.noalias}
