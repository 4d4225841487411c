// RUN: llmc-opt %s -transformer-apply-layout=layout=tensor | FileCheck %s --implicit-check-not=shards
// RUN: llmc-opt %s -transformer-apply-layout=layout=fsdp | FileCheck %s --check-prefix=FSDP

// Megatron's MLP: `up` and its bias are split by output rows, and `down` within each of its 8 rows.
// CHECK: transformer.layout = "tensor", {{.*}} transformer.vocabulary = 13
// CHECK: weight "gain" : tensor<8xf32>
// CHECK: weight "up" {transformer.shardings = [#transformer.sharding<whole, 1>]}
// CHECK: weight "bias" {transformer.shardings = [#transformer.sharding<whole, 1>]}
// CHECK: weight "down" {transformer.shardings = [#transformer.sharding<whole, 8>]}

// 13 tokens do not divide, so the table and the logits are padded.
// CHECK: weight "table" {transformer.model_shape = array<i64: 13, 8>, {{.*}}<whole, 1>]} : tensor<16x8xf32>
// CHECK: return {{.*}} : tensor<?x?x16xf32>

// The two replicas also divide each matrix, but no vector.
// FSDP: weight "gain" :
// FSDP: weight "up" {{.*}}transformer.shards = 2
// FSDP: weight "bias" {transformer.shardings
// FSDP: weight "down" {{.*}}transformer.shards = 2
// FSDP: weight "table" {{.*}}transformer.shards = 2

!x = tensor<?x?x8xf32>
!wide = tensor<?x?x16xf32>
module attributes {transformer.mesh = "batch=2,model=2"} {
  transformer.model "m" max_positions 8 dtype f32
  func.func private @block(%x: !x) -> !x {
    %gain = transformer.weight "gain" : tensor<8xf32>
    %up = transformer.weight "up" : tensor<16x8xf32>
    %bias = transformer.weight "bias" : tensor<16xf32>
    %down = transformer.weight "down" : tensor<8x16xf32>
    %0 = transformer.rms_norm %x, %gain eps 0.001 : !x, tensor<8xf32>
    %1 = transformer.linear %0, %up : !x, tensor<16x8xf32>
    %2 = transformer.bias %1, %bias : !wide, tensor<16xf32>
    %3 = transformer.activation relu %2 : !wide
    %4 = transformer.linear %3, %down : !wide, tensor<8x16xf32>
    %5 = arith.addf %x, %4 : !x
    return %5 : !x
  }
  func.func @forward(%ids: tensor<?x?xi32>) -> tensor<?x?x13xf32> {
    %table = transformer.weight "table" : tensor<13x8xf32>
    %0 = transformer.embedding %ids, %table : tensor<?x?xi32>, tensor<13x8xf32>
    %1 = transformer.layer 0 @block(%0) : (!x) -> !x
    %2 = transformer.linear %1, %table : !x, tensor<13x8xf32>
    return %2 : tensor<?x?x13xf32>
  }
}
