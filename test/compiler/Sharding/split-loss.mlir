// RUN: llmc-opt %s -transformer-split-loss | FileCheck %s

// Over a split vocabulary, three reductions take the place of the op: the maximum, the sum of the
// exponentials, and the target's logit.
// CHECK-LABEL: func.func @split
// CHECK-NOT: transformer.logprob
// CHECK: transformer.reduce max
// CHECK: %[[EXP:.*]] = math.exp
// CHECK: %[[TOTAL:.*]] = transformer.reduce sum %[[EXP]]
// CHECK: %[[MASKED:.*]] = arith.select
// CHECK: %[[PICKED:.*]] = transformer.reduce sum %[[MASKED]]
// CHECK: %[[LOG:.*]] = math.log %[[TOTAL]]
// CHECK: %[[RESULT:.*]] = arith.subf %[[PICKED]], %[[LOG]]
// CHECK-NEXT: return %[[RESULT]]

// CHECK-LABEL: func.func @whole
// CHECK-NOT: transformer.reduce
// CHECK: transformer.logprob

!x = tensor<?x?x8xf32>
!ids = tensor<?x?xi32>
module attributes {transformer.mesh = "model=2"} {
  func.func @split(%x: !x, %targets: !ids) -> tensor<?x?xf32> {
    %head = transformer.weight "head" {transformer.shardings = [#transformer.sharding<1>]} : tensor<12x8xf32>
    %logits = transformer.linear %x, %head : !x, tensor<12x8xf32>
    %0 = transformer.logprob %logits, %targets : tensor<?x?x12xf32>, !ids to tensor<?x?xf32>
    return %0 : tensor<?x?xf32>
  }
  func.func @whole(%x: !x, %targets: !ids) -> tensor<?x?xf32> {
    %head = transformer.weight "head" : tensor<12x8xf32>
    %logits = transformer.linear %x, %head : !x, tensor<12x8xf32>
    %0 = transformer.logprob %logits, %targets : tensor<?x?x12xf32>, !ids to tensor<?x?xf32>
    return %0 : tensor<?x?xf32>
  }
}
