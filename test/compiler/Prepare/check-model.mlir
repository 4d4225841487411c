// RUN: llmc-opt %s -transformer-check-model -split-input-file -verify-diagnostics

// expected-error @+1 {{needs one `transformer.model` op, but this module has 0}}
module {}

// -----

// expected-error @+1 {{needs a function named @forward}}
module {
  transformer.model "m" max_positions 16 dtype f32
}

// -----

transformer.model "m" max_positions 16 dtype f32
// expected-error @+1 {{must map tensor<?x?xi32> to logits}}
func.func @forward() {
  return
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  // expected-error @+1 {{cannot be part of a model}}
  %0 = tensor.empty() : tensor<4xf32>
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  // expected-error @+1 {{of f32, i32 or i1}}
  %0 = arith.constant dense<1.0> : tensor<4xf64>
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  // expected-error @+1 {{in its name outside a layer}}
  %0 = transformer.weight "h.{layer}" : tensor<4xf32>
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  %h = transformer.splat 0.0 : tensor<?x?x1x577xf32>
  // expected-error @+1 {{has heads of size 577; the limit is 576}}
  %0 = transformer.attention %h, %h, %h scale 1.0 : tensor<?x?x1x577xf32>, tensor<?x?x1x577xf32>
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  %w = transformer.weight "w" : tensor<7x8xf32>
  // expected-error @+1 {{has 7 rows for a vocabulary of 8}}
  %0 = transformer.embedding %t, %w : tensor<?x?xi32>, tensor<7x8xf32>
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  %w = transformer.weight "w" : tensor<9x8xf32>
  %p = transformer.positions : tensor<?x?xi32>
  // expected-error @+1 {{has 9 rows for 16 positions}}
  %0 = transformer.embedding %p, %w : tensor<?x?xi32>, tensor<9x8xf32>
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @block() {
  // expected-error @+1 {{cannot be inside another layer}}
  transformer.layer 1 @block() : () -> ()
  return
}
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  transformer.layer 0 @block() : () -> ()
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  %w = transformer.weight "w" : tensor<2x4x8xf32>
  %s, %e = transformer.route %z top 1 : tensor<?x?x8xf32>
  // expected-error @+1 {{has 2 experts, but its router chooses among 8}}
  %y = transformer.expert_linear %z, %w, %e : tensor<?x?x8xf32>, tensor<2x4x8xf32>, tensor<?x?x1xi32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  %w = transformer.weight "w" : tensor<2x4x8xf32>
  %e = arith.fptosi %z : tensor<?x?x8xf32> to tensor<?x?x8xi32>
  // expected-error @+1 {{must take its experts from a `transformer.route`}}
  %y = transformer.expert_linear %z, %w, %e : tensor<?x?x8xf32>, tensor<2x4x8xf32>, tensor<?x?x8xi32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  // expected-error @+1 {{cannot state a role}}
  %w = transformer.weight "w" is trained : tensor<4xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  // expected-error @+1 {{cannot state how it is kept; --quantize decides that}}
  %w = transformer.weight "w" as "int8" : tensor<4x4xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  // expected-error @+1 {{cannot state transformer.shards, which the compiler sets}}
  %w = transformer.weight "w" {transformer.shards = 0} : tensor<4x4xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

// expected-error @+1 {{cannot state transformer.mesh, which the compiler sets}}
module attributes {transformer.mesh = "model=2"} {}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  // expected-error @+1 {{has braces in its name that are neither}}
  %w = transformer.weight "h.{layers}.w" : tensor<4xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

// expected-error @+1 {{has the unknown attribute 'relativepath'}}
transformer.checkpoint {relativepath = "weights"}

// -----

// expected-error @+1 {{has the scope 3 : i64, which is not a string}}
%w = transformer.weight "w" {scope = 3, other_tool.note} : tensor<4xf32>

// -----

transformer.model "m" max_positions 16 dtype f32
transformer.checkpoint {path = "a"}
// expected-error @+1 {{is the second, but a model has only one}}
transformer.checkpoint {path = "b"}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  // expected-error @+1 {{is not supported; spell it with other elementwise ops}}
  %0 = math.isinf %z : tensor<?x?x8xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  %h = transformer.splat 0.0 : tensor<?x?x1x257xf32>
  %rate = transformer.splat 0.0 : tensor<?x?x1xf32>
  // expected-error @+1 {{has heads of size 257; the limit is 256}}
  %0 = transformer.delta_rule %h, %h, %h log_decay %rate beta %rate : tensor<?x?x1x257xf32>, tensor<?x?x1x257xf32>, tensor<?x?x1xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  %h = transformer.splat 0.0 : tensor<?x?x2x4xf32>
  %slopes = transformer.weight "slopes" : tensor<2xf32>
  // expected-error @+1 {{gives no gradient to `per_head`}}
  %0 = transformer.attention %h, %h, %h scale 0.5 per_head(%slopes : tensor<2xf32>) scores {
  ^own(%score: f32, %query: f32, %key: f32, %slope: f32):
    transformer.yield %slope : f32
  } : tensor<?x?x2x4xf32>, tensor<?x?x2x4xf32>
  return %z : tensor<?x?x8xf32>
}

// -----

transformer.model "m" max_positions 16 dtype f32
func.func @forward(%t: tensor<?x?xi32>) -> tensor<?x?x8xf32> {
  %z = transformer.splat 0.0 : tensor<?x?x8xf32>
  %h = transformer.splat 0.0 : tensor<?x?x2x4xf32>
  %0 = transformer.attention %h, %h, %h scale 0.5 scores {
  ^angle(%score: f32, %query: f32, %key: f32):
    // expected-error @+1 {{cannot be in a `scores` region}}
    %1 = math.atan %score : f32
    transformer.yield %1 : f32
  } : tensor<?x?x2x4xf32>, tensor<?x?x2x4xf32>
  return %z : tensor<?x?x8xf32>
}
