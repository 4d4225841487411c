// RUN: llmc-opt %s -transformer-form-projections -transformer-fuse-epilogues | FileCheck %s
// RUN: llmc-opt %s -transformer-form-projections -transformer-fuse-epilogues=residuals=false | FileCheck %s --check-prefix=OFF

!x = tensor<?x?x8xf32>
!w = tensor<8x8xf32>
!heads = tensor<?x?x2x4xf32>
!angles = tensor<?x?x2xf32>

// CHECK: transformer.fusion_notes
// CHECK-SAME: "rope", "", "fused", "in the epilogue of its projection"
// CHECK-SAME: it combines more than two matmuls
// CHECK-SAME: it pairs columns of a value that already combines two matmuls
// CHECK-SAME: another of its operands needs the finished matmul
// CHECK-SAME: runs of 3 columns do not split into pairs

// CHECK-LABEL: func.func @rope_and_cache_write
// CHECK: transformer.fusion projection {
// CHECK-NEXT: transformer.linear
// CHECK-NEXT: transformer.reshape
// CHECK-NEXT: transformer.rope
// CHECK-NEXT: transformer.cache_write
// CHECK-NEXT: transformer.yield %{{.*}} : !transformer.state
func.func @rope_and_cache_write(%x: !x, %a: !angles, %cache: !transformer.state, %slots: tensor<?x?xi32>) -> !transformer.state {
  %w = transformer.weight "w" : !w
  %0 = transformer.linear %x, %w : !x, !w
  %1 = transformer.reshape %0 : !x to !heads
  %2 = transformer.rope %1, %a, %a : !heads, !angles
  %3 = transformer.cache_write %2 to %cache at %slots : !heads, tensor<?x?xi32>
  return %3 : !transformer.state
}

// CHECK-LABEL: func.func @gate_then_residual
// CHECK: transformer.glu
// CHECK-NEXT: arith.addf
// CHECK-NEXT: transformer.yield
// OFF-LABEL: func.func @gate_then_residual
// OFF: transformer.glu
// OFF-NEXT: transformer.yield
// OFF: arith.addf
func.func @gate_then_residual(%x: !x) -> !x {
  %wg = transformer.weight "gate" : !w
  %wu = transformer.weight "up" : !w
  %gate = transformer.linear %x, %wg : !x, !w
  %up = transformer.linear %x, %wu : !x, !w
  %0 = transformer.glu silu %gate, %up : !x
  %1 = arith.addf %x, %0 : !x
  return %1 : !x
}

// CHECK-LABEL: func.func @three_matmuls
// CHECK: arith.mulf
// CHECK-NEXT: transformer.yield
// CHECK: arith.divf
func.func @three_matmuls(%x: !x) -> !x {
  %w = transformer.weight "w" : !w
  %a = transformer.linear %x, %w : !x, !w
  %b = transformer.linear %x, %w : !x, !w
  %c = transformer.linear %x, %w : !x, !w
  %0 = arith.mulf %a, %b : !x
  %1 = arith.divf %0, %c : !x
  return %1 : !x
}

// CHECK-LABEL: func.func @rope_of_two_matmuls
// CHECK: transformer.yield
// CHECK: transformer.rope
func.func @rope_of_two_matmuls(%x: !x, %angles: !angles) -> !heads {
  %w = transformer.weight "w" : !w
  %a = transformer.linear %x, %w : !x, !w
  %b = transformer.linear %x, %w : !x, !w
  %0 = arith.mulf %a, %b : !x
  %1 = transformer.reshape %0 : !x to !heads
  %2 = transformer.rope %1, %angles, %angles : !heads, !angles
  return %2 : !heads
}

// CHECK-LABEL: func.func @path_leaves_and_returns
// CHECK: transformer.yield
// CHECK: transformer.rms_norm
// CHECK: arith.mulf
func.func @path_leaves_and_returns(%x: !x, %gain: tensor<8xf32>) -> !x {
  %w = transformer.weight "w" : !w
  %0 = transformer.linear %x, %w : !x, !w
  %1 = transformer.rms_norm %0, %gain eps 1.0e-6 : !x, tensor<8xf32>
  %2 = arith.mulf %0, %1 : !x
  return %2 : !x
}

// CHECK-LABEL: func.func @odd_heads
// CHECK: transformer.yield
// CHECK: transformer.rope
func.func @odd_heads(%x: !x, %a: tensor<?x?x1xf32>) -> tensor<?x?x2x3xf32> {
  %w = transformer.weight "w" : tensor<6x8xf32>
  %0 = transformer.linear %x, %w : !x, tensor<6x8xf32>
  %1 = transformer.reshape %0 : tensor<?x?x6xf32> to tensor<?x?x2x3xf32>
  %2 = transformer.rope %1, %a, %a : tensor<?x?x2x3xf32>, tensor<?x?x1xf32>
  return %2 : tensor<?x?x2x3xf32>
}
