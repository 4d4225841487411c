// RUN: llmc-opt %s -split-input-file -verify-diagnostics | llmc-opt -split-input-file | FileCheck %s

!x = tensor<?x?x8xf32>
!half = tensor<?x?x4xf32>
!ids = tensor<?x?xi32>
!place = tensor<16xi32>
#cut = #transformer.cut<dimension = 0, axis = 1, ranks = 2, run = 4>

// CHECK-LABEL: @wishes
func.func @wishes(%x: !x) {
  // CHECK: transformer.weight "w" sharded ["x,y", ""] : tensor<8x4xf32>
  %w = transformer.weight "w" sharded ["x,y", ""] : tensor<8x4xf32>
  // CHECK: transformer.held %{{.*}} : tensor<8x4xf32> to tensor<4x4xf32>
  %held = transformer.held %w : tensor<8x4xf32> to tensor<4x4xf32>
  // CHECK: transformer.shard %arg0 ["model"] : tensor<?x?x8xf32>
  %0 = transformer.shard %x ["model"] : !x
  // CHECK: transformer.reshard %arg0 expected because "asked" {to = #transformer.sharding<whole, 2, sum, max>}
  %1 = transformer.reshard %x expected because "asked" {to = #transformer.sharding<whole, 2, sum, max>} : !x
  return
}

// CHECK-LABEL: @collectives
func.func @collectives(%x: !x) {
  // CHECK: all_reduce %arg0 axes 3 ranks 4 narrow because "a"
  %0 = transformer.collective all_reduce %x axes 3 ranks 4 narrow because "a" : !x to !x
  // CHECK: all_reduce_max %arg0 axes 1 ranks 2 because "b"
  %1 = transformer.collective all_reduce_max %x axes 1 ranks 2 because "b" : !x to !x
  // CHECK: reduce_scatter {{.*}} {scatter_run = 4 : i64} : tensor<?x?x8xf32> to tensor<?x?x4xf32>
  %2 = transformer.collective reduce_scatter %x axes 1 ranks 2 because "c" {scatter_run = 4} : !x to !half
  // CHECK: all_to_all {{.*}} {gather_run = 2 : i64, scatter_run = 2 : i64}
  %3 = transformer.collective all_to_all %2 axes 1 ranks 2 because "d" {gather_run = 2, scatter_run = 2} : !half to !half
  // CHECK: all_gather {{.*}} {gather_run = 2 : i64} : tensor<?x?x4xf32> to tensor<?x?x8xf32>
  %4 = transformer.collective all_gather %3 axes 1 ranks 2 because "e" {gather_run = 2} : !half to !x
  return
}

// CHECK-LABEL: @gradient_norm
func.func @gradient_norm(%optimizer: !transformer.state) {
  // CHECK: transformer.total_squares %arg0 axes 3
  transformer.total_squares %optimizer axes 3
  return
}

// CHECK-LABEL: @by_rank
func.func @by_rank(%x: !x, %ids: !ids, %place: !place) {
  // CHECK: transformer.keep_share %arg0 at %arg2 [#transformer.cut<dimension = 0, axis = 1, ranks = 2, run = 4>]
  %0 = transformer.keep_share %x at %place [#cut] : !x, !place to !half
  // CHECK: transformer.local_ids %arg1 at %arg2 {{.*}} to tensor<?x?xi32>
  %1 = transformer.local_ids %ids at %place [#cut] : !ids, !place to !ids
  // CHECK: transformer.owns_ids %arg1 at %arg2 {{.*}} to tensor<?x?x1xf32>
  %2 = transformer.owns_ids %ids at %place [#cut] : !ids, !place to tensor<?x?x1xf32>
  // CHECK: transformer.column_ids : tensor<8xf32>
  %3 = transformer.column_ids : tensor<8xf32>
  return
}

// -----

func.func @too_many_axes(%x: tensor<?x?x8xf32>) {
  // expected-error @+1 {{has 1 static dimensions, but names mesh axes for 2}}
  %0 = transformer.shard %x ["model", ""] : tensor<?x?x8xf32>
  return
}

// -----

func.func @too_few_axes() {
  // expected-error @+1 {{has rank 2, but names mesh axes for 1 dimensions}}
  %w = transformer.weight "w" sharded ["model"] : tensor<8x4xf32>
  return
}

// -----

// expected-error @+1 {{expected whole, sum, max or a positive number}}
module attributes {test.state = #transformer.sharding<whole, 0>} {}
