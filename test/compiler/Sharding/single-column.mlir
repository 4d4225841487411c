// A gate of one column stays whole, and does not keep the rest from being split.
// RUN: llmc compile %s --target cpu --mesh model=2 --compile-to shard | FileCheck %s

// CHECK-DAG: transformer.weight "gate" : tensor<1x8xf32>
// CHECK-DAG: transformer.weight "up" {{.*}} : tensor<8x8xf32>
// CHECK-DAG: transformer.weight "down" {{.*}} : tensor<8x8xf32>

!x = tensor<?x?x8xf32>
!wide = tensor<?x?x16xf32>

transformer.model "m" max_positions 8 dtype f32

func.func private @block(%x: !x) -> !x {
  %gate = transformer.weight "gate" : tensor<1x8xf32>
  %up = transformer.weight "up" : tensor<16x8xf32>
  %down = transformer.weight "down" : tensor<8x16xf32>
  %0 = transformer.linear %x, %gate : !x, tensor<1x8xf32>
  %1 = transformer.broadcast %0 : tensor<?x?x1xf32> to !wide
  %2 = transformer.linear %x, %up : !x, tensor<16x8xf32>
  %3 = arith.mulf %1, %2 : !wide
  %4 = transformer.linear %3, %down : !wide, tensor<8x16xf32>
  return %4 : !x
}

func.func @forward(%ids: tensor<?x?xi32>) -> !x {
  %table = transformer.weight "table" : tensor<8x8xf32>
  %0 = transformer.embedding %ids, %table : tensor<?x?xi32>, tensor<8x8xf32>
  %1 = transformer.layer 0 @block(%0) : (!x) -> !x
  return %1 : !x
}
