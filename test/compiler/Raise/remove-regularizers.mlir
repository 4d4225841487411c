// RUN: llmc-opt %s -transformer-remove-regularizers | FileCheck %s --check-prefixes=CHECK,KEPT
// RUN: llmc-opt %s -transformer-remove-regularizers=all-dropout | FileCheck %s --check-prefixes=CHECK,OFF

!x = tensor<?x?x8xf32>
!heads = tensor<?x?x2x4xf32>

// CHECK-LABEL: @serves(
// CHECK-SAME: %[[X:[a-z0-9]+]]: tensor<?x?x8xf32>
// CHECK-NEXT: attention {{.*}} scale 0.5 :
// CHECK-NEXT: route %[[X]] top 2 :
func.func @serves(%x: !x, %h: !heads) {
  %0 = transformer.dropout %x rate 0.1 : !x
  %1 = transformer.attention %h, %h, %h scale 0.5 dropout 0.25 : !heads, !heads
  %weights, %experts = transformer.route %0 top 2 balance 0.5 : !x
  return
}

// CHECK-LABEL: @trains(
// KEPT-NEXT: dropout {{.*}} jitter rate 0.1
// KEPT-NEXT: attention {{.*}} dropout 0.25
// OFF-NEXT: attention {{.*}} scale 0.5 :
// CHECK-NEXT: route {{.*}} balance 0.5
func.func @trains(%x: !x, %h: !heads) attributes {transformer.training} {
  %0 = transformer.dropout %x jitter rate 0.1 : !x
  %1 = transformer.attention %h, %h, %h scale 0.5 dropout 0.25 : !heads, !heads
  %weights, %experts = transformer.route %0 top 2 balance 0.5 : !x
  return
}
