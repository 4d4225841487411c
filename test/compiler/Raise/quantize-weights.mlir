// RUN: llmc-opt %s -transformer-quantize-weights=type=fp8 | llmc-opt | FileCheck %s
// RUN: not llmc-opt %s -transformer-quantize-weights=type=int3 2>&1 | FileCheck %s --check-prefix=BAD

// BAD: cannot quantize to 'int3'; choose int8, fp8 or int4

!ids = tensor<?x?xi32>
!x = tensor<?x?x8xf32>
!square = tensor<8x8xf32>

// CHECK-LABEL: func.func @forward
// CHECK: %[[TABLE:.*]] = transformer.weight "table" as "int8" reads in_units : tensor<20x8xf32>
// CHECK: transformer.weight "places" : tensor<16x8xf32>
// CHECK: %[[LOOKED_UP:.*]] = transformer.embedding %arg0, %[[TABLE]]
// CHECK: %[[UNITS:.*]] = transformer.weight "table" reads units {units_of = 20 : i64} : tensor<8xf32>
// CHECK: %[[SPREAD:.*]] = transformer.broadcast %[[UNITS]]
// CHECK: %[[RESTORED:.*]] = arith.mulf %[[LOOKED_UP]], %[[SPREAD]]
// CHECK: %[[SUM:.*]] = arith.addf %[[RESTORED]]
// CHECK: %[[HEAD:.*]] = transformer.weight "table" as "int8" reads in_units
// CHECK: %[[SCALED:.*]] = arith.mulf %[[SUM]]
// CHECK: transformer.linear %[[SCALED]], %[[HEAD]]
func.func @forward(%tokens: !ids) -> tensor<?x?x20xf32> {
  %table = transformer.weight "table" : tensor<20x8xf32>
  %places = transformer.weight "places" : tensor<16x8xf32>
  %positions = transformer.positions : !ids
  %embedded = transformer.embedding %tokens, %table : !ids, tensor<20x8xf32>
  %placed = transformer.embedding %positions, %places : !ids, tensor<16x8xf32>
  %x = arith.addf %embedded, %placed : !x
  %head = transformer.weight "table" : tensor<20x8xf32>
  %logits = transformer.linear %x, %head : !x, tensor<20x8xf32>
  return %logits : tensor<?x?x20xf32>
}

// CHECK-LABEL: func.func @experts_but_not_their_router
// CHECK: transformer.weight "router" : tensor<4x8xf32>
// CHECK: transformer.weight "experts.{expert}" as "fp8" : tensor<4x8x8xf32>
func.func @experts_but_not_their_router(%x: !x) -> tensor<?x?x2x8xf32> {
  %router = transformer.weight "router" : tensor<4x8xf32>
  %stack = transformer.weight "experts.{expert}" : tensor<4x8x8xf32>
  %logits = transformer.linear %x, %router : !x, tensor<4x8xf32>
  %weights, %experts = transformer.route %logits top 2 : tensor<?x?x4xf32>
  %y = transformer.expert_linear %x, %stack, %experts : !x, tensor<4x8x8xf32>, tensor<?x?x2xi32>
  return %y : tensor<?x?x2x8xf32>
}

// CHECK-LABEL: func.func @another_use_keeps_every_op_of_the_tensor
// CHECK-COUNT-2: transformer.weight "shared" : tensor<8x8xf32>
// CHECK: transformer.weight "alone" as "fp8"
func.func @another_use_keeps_every_op_of_the_tensor(%x: !x) -> (!x, tensor<?x?x4xf32>) {
  %plain = transformer.weight "shared" : !square
  %again = transformer.weight "shared" : !square
  %alone = transformer.weight "alone" : tensor<4x8xf32>
  %0 = transformer.linear %x, %plain : !x, !square
  %1 = transformer.linear %0, %again transposed : !x, !square
  %2 = transformer.linear %1, %alone : !x, tensor<4x8xf32>
  return %1, %2 : !x, tensor<?x?x4xf32>
}

// CHECK-LABEL: func.func @router_with_a_temperature
// CHECK: transformer.weight "cooled" : tensor<8x8xf32>
func.func @router_with_a_temperature(%x: !x) -> tensor<?x?x2xf32> {
  %router = transformer.weight "cooled" : !square
  %temperature = transformer.splat 0.5 : !x
  %logits = transformer.linear %x, %router : !x, !square
  %cooled = arith.divf %logits, %temperature : !x
  %weights, %experts = transformer.route %cooled top 2 : !x
  return %weights : tensor<?x?x2xf32>
}
