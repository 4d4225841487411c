// RUN: llmc-opt %s -transformer-decompose | FileCheck %s

!x = tensor<?x?x8xf32>

// CHECK-LABEL: func.func @norm
// CHECK: %[[SQUARES:.*]] = linalg.generic {{.*}} "reduction"]} {{.*}} {transformer.row_statistic}
// CHECK: linalg.generic {{.*}} ins({{.*}}%[[SQUARES]], %arg1
// CHECK: math.sqrt
func.func @norm(%x: !x, %g: tensor<8xf32>) -> !x {
  %y = transformer.rms_norm %x, %g eps 1.0e-6 : !x, tensor<8xf32>
  return %y : !x
}

// CHECK-LABEL: func.func @erf_stays_erf
// CHECK-NOT: math.tanh
// CHECK: math.erf
// CHECK-NOT: transformer.bias
// CHECK: return
func.func @erf_stays_erf(%x: !x, %b: tensor<8xf32>) -> !x {
  %y = transformer.bias_gelu gelu_erf %x, %b : !x, tensor<8xf32>
  return %y : !x
}
