// RUN: llmc-opt %s -transformer-fuse-elementwise | FileCheck %s
// RUN: llmc-opt %s -transformer-fuse-elementwise=chains=false | FileCheck %s --check-prefix=OFF

!x = tensor<?x?x8xf32>
!v = tensor<8xf32>

// CHECK-LABEL: func.func @chain
// CHECK-NEXT: transformer.fusion generated {
// CHECK-NOT: transformer.fusion
// CHECK: return
// OFF-LABEL: func.func @chain
// OFF-COUNT-3: transformer.fusion generated
// OFF-NEXT: transformer.splat
// OFF-NEXT: arith.mulf
func.func @chain(%x: !x) -> !x {
  %cap = transformer.splat 30.0 : !x
  %0 = arith.divf %x, %cap : !x
  %1 = math.tanh %0 : !x
  %2 = arith.mulf %1, %cap : !x
  return %2 : !x
}

// CHECK-LABEL: func.func @shared_value_is_stored
// CHECK-COUNT-2: transformer.fusion generated
// CHECK: return
func.func @shared_value_is_stored(%x: !x) -> (!x, !x) {
  %0 = math.exp %x : !x
  %1 = math.tanh %0 : !x
  return %0, %1 : !x, !x
}

// CHECK-LABEL: func.func @norm_stays_in_its_row
// CHECK-NEXT: transformer.fusion generated {
// CHECK-NEXT: transformer.rms_norm
// CHECK-NEXT: arith.addf
func.func @norm_stays_in_its_row(%x: !x, %g: !v) -> !x {
  %0 = transformer.rms_norm %x, %g eps 1.0e-6 : !x, !v
  %1 = arith.addf %x, %0 : !x
  return %1 : !x
}

// The consumer's rows are not the norm's, so its kernel would have the wrong statistic.
// CHECK-LABEL: func.func @norm_before_reshape
// CHECK: transformer.rms_norm
// CHECK-NEXT: transformer.yield
// CHECK: math.exp
func.func @norm_before_reshape(%x: !x, %g: !v) -> tensor<?x?x2x4xf32> {
  %0 = transformer.rms_norm %x, %g eps 1.0e-6 : !x, !v
  %1 = transformer.reshape %0 : !x to tensor<?x?x2x4xf32>
  %2 = math.exp %1 : tensor<?x?x2x4xf32>
  return %2 : tensor<?x?x2x4xf32>
}

// A matmul reads each input element many times.
// CHECK-LABEL: func.func @matmul_stands_alone
// CHECK-COUNT-3: transformer.fusion generated
// CHECK: return
func.func @matmul_stands_alone(%x: tensor<?x?x32xf32>, %w: tensor<8x32xf32>) -> !x {
  %0 = math.exp %x : tensor<?x?x32xf32>
  %1 = transformer.linear %0, %w : tensor<?x?x32xf32>, tensor<8x32xf32>
  %2 = math.exp %1 : !x
  return %2 : !x
}

// One of few terms joins its user, but still not its producer.
// CHECK-LABEL: func.func @shallow_matmul
// CHECK: math.exp
// CHECK: transformer.fusion generated
// CHECK-NEXT: transformer.linear
// CHECK-NEXT: math.exp
func.func @shallow_matmul(%x: !x, %w: tensor<8x8xf32>) -> !x {
  %0 = math.exp %x : !x
  %1 = transformer.linear %0, %w : !x, tensor<8x8xf32>
  %2 = math.exp %1 : !x
  return %2 : !x
}
