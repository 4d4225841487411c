// RUN: llmc-opt %s -transformer-propagate-shardings | FileCheck %s --check-prefix=SPREAD
// RUN: llmc-opt %s -transformer-propagate-shardings -transformer-partition -verify-diagnostics | FileCheck %s

!x = tensor<?x?x8xf32>
!grid = tensor<?x?x4x2xf32>
#rows = #transformer.sharding<1>
#columns = #transformer.sharding<8>

module attributes {transformer.mesh = "model=2"} {
  transformer.model "m" max_positions 8 dtype f32

  // The split reaches the splat backwards, and the sum is put off until after the linear ops.
  // SPREAD-LABEL: func.func @both_ways
  // SPREAD: splat 2.0 {transformer.shardings = [#transformer.sharding<1>]}
  // SPREAD: reduce sum {{.*}} {transformer.shardings = [#transformer.sharding<sum>]}
  // SPREAD-NEXT: reshard
  // CHECK-LABEL: func.func @both_ways
  // CHECK: splat 2.0 : tensor<?x?x4xf32>
  // CHECK-NOT: keep_share
  // CHECK: collective all_reduce {{.*}} tensor<?x?x1xf32> to tensor<?x?x1xf32>
  func.func @both_ways() -> tensor<?x?x1xf32> {
    %x = transformer.splat 2.0 : !x
    %w = transformer.weight "w" {transformer.shardings = [#columns]} : tensor<8x8xf32>
    %y = transformer.linear %x, %w : !x, tensor<8x8xf32>
    %sum = transformer.reduce sum %y : !x
    return %sum : tensor<?x?x1xf32>
  }

  // CHECK-LABEL: func.func @sum_wanted_in_parts
  // CHECK: collective reduce_scatter {{.*}} {scatter_run = 4 : i64} : tensor<?x?x8xf32> to tensor<?x?x4xf32>
  // CHECK: collective all_reduce
  func.func @sum_wanted_in_parts() -> !x {
    %x = transformer.splat 2.0 : !x
    %w = transformer.weight "w" {transformer.shardings = [#columns]} : tensor<8x8xf32>
    %y = transformer.linear %x, %w : !x, tensor<8x8xf32>
    %r = transformer.activation relu %y : !x
    %z = transformer.linear %r, %w : !x, tensor<8x8xf32>
    return %z : !x
  }

  // CHECK-LABEL: func.func @other_dimension
  // CHECK: collective all_to_all {{.*}} {gather_run = 2 : i64, scatter_run = 1 : i64} : tensor<?x?x2x2xf32> to tensor<?x?x4x1xf32>
  // CHECK: collective all_gather {{.*}} {gather_run = 1 : i64} : tensor<?x?x4x1xf32> to tensor<?x?x4x2xf32>
  func.func @other_dimension() -> !grid {
    %x = transformer.splat 2.0 : !x
    %w = transformer.weight "w" {transformer.shardings = [#rows]} : tensor<8x8xf32>
    %y = transformer.linear %x, %w : !x, tensor<8x8xf32>
    %grid = transformer.reshape %y : !x to !grid
    %z = transformer.shard %grid ["", "model"] {transformer.shardings = [#transformer.sharding<4>]} : !grid
    // expected-warning @+1 {{gathering 8 elements for each token, which the layout did not ask for: return needs its operand whole}}
    return %z : !grid
  }

  // CHECK-LABEL: func.func @table_by_rows
  // CHECK: %[[OWNS:.*]] = transformer.owns_ids {{.*}} [#transformer.cut<dimension = 0, axis = 0, ranks = 2, run = 4>]
  // CHECK: %[[IDS:.*]] = transformer.local_ids
  // CHECK: transformer.embedding %[[IDS]], {{.*}} tensor<4x8xf32>
  // CHECK: transformer.broadcast %[[OWNS]]
  // CHECK: collective all_reduce
  func.func @table_by_rows() -> !x {
    %ids = transformer.step_array tokens : tensor<?x?xi32>
    %table = transformer.weight "table" {transformer.shardings = [#rows]} : tensor<8x8xf32>
    %x = transformer.embedding %ids, %table : tensor<?x?xi32>, tensor<8x8xf32>
    return %x : !x
  }
}
