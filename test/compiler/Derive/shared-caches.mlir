// RUN: llmc-opt %s -llmc-input -transformer-derive-steps -transformer-share-caches -o %t
// RUN: FileCheck %s < %t
// RUN: llmc-opt %t -transformer-skip-unpicked-rows | FileCheck %s --check-prefix=PICKED

// The key is the value too, and the next layer attends to both.
// CHECK-LABEL: func.func private @writer
// CHECK-SAME: -> (tensor<?x?x8xf32>, !transformer.state)
// CHECK: %[[WRITTEN:.*]] = transformer.cache_write
// CHECK-NOT: transformer.cache_write
// CHECK: transformer.paged_attention %{{.*}}, %[[WRITTEN]], %[[WRITTEN]] at
// CHECK-LABEL: func.func private @reader
// CHECK-NOT: transformer.cache
// CHECK: transformer.paged_attention %{{.*}}, %arg1, %arg1 at

// PICKED-LABEL: func.func @prefill
// PICKED: transformer.layer 0 @writer(
// PICKED: transformer.gather_rows
// PICKED: transformer.layer 1 @reader.picked(
// PICKED-NOT: transformer.gather_rows
// PICKED-LABEL: func.func @decode
// PICKED: transformer.layer 1 @reader(

!x = tensor<?x?x8xf32>
!heads = tensor<?x?x1x8xf32>

transformer.model "m" max_positions 64 dtype f32

func.func private @writer(%x: !x) -> (!x, !heads) {
  %0 = transformer.reshape %x : !x to !heads
  %1 = transformer.attention %0, %0, %0 scale 0.5 : !heads, !heads
  %2 = transformer.reshape %1 : !heads to !x
  return %2, %0 : !x, !heads
}

func.func private @reader(%x: !x, %keys: !heads) -> !x {
  %0 = transformer.reshape %x : !x to !heads
  %1 = transformer.attention %0, %keys, %keys scale 0.5 : !heads, !heads
  %2 = transformer.reshape %1 : !heads to !x
  return %2 : !x
}

func.func @forward(%ids: tensor<?x?xi32>) -> tensor<?x?x11xf32> {
  %table = transformer.weight "table" : tensor<11x8xf32>
  %0 = transformer.embedding %ids, %table : tensor<?x?xi32>, tensor<11x8xf32>
  %1, %keys = transformer.layer 0 @writer(%0) : (!x) -> (!x, !heads)
  %2 = transformer.layer 1 @reader(%1, %keys) : (!x, !heads) -> !x
  %3 = transformer.linear %2, %table : !x, tensor<11x8xf32>
  return %3 : tensor<?x?x11xf32>
}
