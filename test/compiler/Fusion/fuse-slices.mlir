// RUN: llmc-opt %s -transformer-fuse-slices | FileCheck %s

!all = tensor<?x?x24xf32>
!two = tensor<?x?x16xf32>
!one = tensor<?x?x8xf32>
!heads = tensor<?x?x1x8xf32>
!sums = tensor<?x?x1xf32>
!ids = tensor<?x?xi32>
!state = !transformer.state

// CHECK-LABEL: func.func @reads_and_writes_one_array
// CHECK-NEXT: transformer.fusion library {
// CHECK-COUNT-3: transformer.slice
// CHECK: %[[OF_Q:.*]], %[[OF_K:.*]], %[[OF_V:.*]] = transformer.attention_gradient
// CHECK-NEXT: %[[Q:.*]] = transformer.reshape %[[OF_Q]]
// CHECK-NEXT: %[[K:.*]] = transformer.reshape %[[OF_K]]
// CHECK-NEXT: %[[V:.*]] = transformer.reshape %[[OF_V]]
// CHECK-NEXT: transformer.concat %[[K]], %[[Q]], %[[V]]
// CHECK-NOT: arith.addf
// CHECK: return
func.func @reads_and_writes_one_array(%x: !all, %p: !ids, %s: !state, %o: !heads, %l: !sums) -> !all {
  %q0 = transformer.slice %x from 8 to 16 : !all
  %k0 = transformer.slice %x from 0 to 8 : !all
  %v0 = transformer.slice %x from 16 to 24 : !all
  %q = transformer.reshape %q0 : !one to !heads
  %k = transformer.reshape %k0 : !one to !heads
  %v = transformer.reshape %v0 : !one to !heads
  %g:3 = transformer.attention_gradient %q, %k, %v, %p, %s, %o, %l, %o {scale = 1.0 : f32}
      : (!heads, !heads, !heads, !ids, !state, !heads, !sums, !heads) -> (!heads, !heads, !heads)
  %q1 = transformer.reshape %g#0 : !heads to !one
  %k1 = transformer.reshape %g#1 : !heads to !one
  %v1 = transformer.reshape %g#2 : !heads to !one
  %zero = transformer.splat 0.0 : !one
  %zeros = transformer.splat 0.0 : !two
  %q2 = transformer.concat %zero, %q1, %zero : !one, !one, !one
  %k2 = transformer.concat %k1, %zeros : !one, !two
  %v2 = transformer.concat %zeros, %v1 : !two, !one
  %sum = arith.addf %v2, %k2 : !all
  %total = arith.addf %sum, %q2 : !all
  return %total : !all
}

// CHECK-LABEL: func.func @leaves_slices_of_two_arrays
// CHECK-NOT: transformer.fusion
// CHECK: return
func.func @leaves_slices_of_two_arrays(%x: !two, %y: !two, %p: !ids, %s: !state) -> !heads {
  %q0 = transformer.slice %x from 0 to 8 : !two
  %k0 = transformer.slice %y from 0 to 8 : !two
  %q = transformer.reshape %q0 : !one to !heads
  %k = transformer.reshape %k0 : !one to !heads
  %o, %l = transformer.packed_attention %q, %k, %k, %p, %s {scale = 1.0 : f32}
      : (!heads, !heads, !heads, !ids, !state) -> (!heads, !sums)
  return %o : !heads
}
