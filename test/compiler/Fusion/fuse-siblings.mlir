// RUN: llmc-opt %s -transformer-fuse-elementwise -transformer-fuse-siblings | FileCheck %s

!x = tensor<?x?x8xf32>

// CHECK-LABEL: func.func @both_gradients_of_a_norm
// CHECK-NEXT: transformer.fusion generated {
// CHECK-NOT: transformer.fusion
// CHECK: transformer.yield %{{.*}}, %{{.*}} :
// CHECK-NOT: transformer.fusion
// CHECK: return
func.func @both_gradients_of_a_norm(%x: !x, %g: !x) -> (!x, !x) attributes {transformer.training} {
  %0 = transformer.normalize %x eps 1.0e-6 : !x
  %1 = arith.mulf %0, %g : !x
  %2 = transformer.normalize_gradient %g at %x eps 1.0e-6 : !x
  return %1, %2 : !x, !x
}

// CHECK-LABEL: func.func @nothing_shared
// CHECK-COUNT-2: transformer.fusion generated
func.func @nothing_shared(%x: !x, %y: !x) -> (!x, !x) attributes {transformer.training} {
  %0 = transformer.normalize %x eps 1.0e-6 : !x
  %1 = transformer.normalize %y eps 1.0e-6 : !x
  return %0, %1 : !x, !x
}

// CHECK-LABEL: func.func @one_needs_the_other
// CHECK-COUNT-2: transformer.fusion generated
func.func @one_needs_the_other(%x: !x) -> (!x, !x) attributes {transformer.training} {
  %0 = transformer.normalize %x eps 1.0e-6 : !x
  %1 = transformer.normalize_gradient %0 at %x eps 1.0e-6 : !x
  return %0, %1 : !x, !x
}
