// RUN: llmc-opt %s -llmc-input -transformer-derive-steps | FileCheck %s
// RUN: llmc-opt %s -llmc-input -llmc-raise=train=full -llmc-derive=train=full | FileCheck %s --check-prefix=TRAIN

// Each op states its own kind of state, and asks for the step arrays of that kind.
// CHECK-LABEL: func.func private @block
// CHECK: %[[HISTORY:.*]] = transformer.cache 0 width 24 per_sequence
// CHECK: %[[TAPS:.*]] = transformer.cached_taps %{{.*}}, %[[HISTORY]]
// CHECK: transformer.apply_filter %[[TAPS]]
// CHECK: transformer.cache 1 width 8 window 5
// CHECK: transformer.cache 2 width 8 window 5
// CHECK: transformer.step_array cache_indices window 5
// CHECK: transformer.step_array block_table window 5
// CHECK-NOT: causal_conv

// TRAIN: transformer.taps
// TRAIN: transformer.step_array tokens_after
// TRAIN: transformer.taps_gradient

!x = tensor<?x?x8xf32>
!heads = tensor<?x?x1x8xf32>

transformer.model "m" max_positions 64 dtype f32

func.func private @block(%x: !x) -> !x {
  %filter = transformer.weight "filter" : tensor<8x3xf32>
  %0 = transformer.causal_conv %x, %filter : !x, tensor<8x3xf32>
  %1 = transformer.reshape %0 : !x to !heads
  %2 = transformer.attention %1, %1, %1 scale 0.5 window 5 : !heads, !heads
  %3 = transformer.reshape %2 : !heads to !x
  return %3 : !x
}

func.func @forward(%ids: tensor<?x?xi32>) -> tensor<?x?x11xf32> {
  %table = transformer.weight "table" : tensor<11x8xf32>
  %0 = transformer.embedding %ids, %table : tensor<?x?xi32>, tensor<11x8xf32>
  %1 = transformer.layer 0 @block(%0) : (!x) -> !x
  %2 = transformer.linear %1, %table : !x, tensor<11x8xf32>
  return %2 : tensor<?x?x11xf32>
}
