// RUN: llmc-opt %s -exec-generate-code=arch=generic | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: llmc-opt %s -exec-generate-code=arch=sm_80 | FileCheck %s --check-prefixes=CHECK,CUDA

// The routines stay, since their plans are made from them.
// CHECK: func.func private @square
// CHECK-LABEL: module @code

// One loop computes each element, and rounds it to the type that the result is stored in.
// CPU: func.func private @square.body
// CPU: scf.for
// CUDA: func.func @square
// CHECK-NOT: tensor<
// CHECK: arith.mulf %[[X:.*]], %[[X]] : f32
// CHECK: arith.truncf {{.*}} to {{.*}}bf16
// CHECK: llvm.store

// A tuned kernel needs no code.
// CHECK-NOT: @add_up

!x = tensor<?x?x6xf32>
func.func private @square(%x: !x) -> !x attributes {exec.kind = "generated", exec.storage = [f32, bf16]} {
  %0 = arith.mulf %x, %x : !x
  return %0 : !x
}
func.func private @add_up(%x: tensor<4x8xf32>, %sum: !transformer.state) attributes {exec.kind = "library", exec.storage = [f32, f32]} {
  transformer.accumulate %x into %sum : tensor<4x8xf32>
  return
}
