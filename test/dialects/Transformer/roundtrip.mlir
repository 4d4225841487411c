// RUN: llmc-opt %s | llmc-opt | FileCheck %s
// RUN: llmc-opt %s -mlir-print-op-generic | llmc-opt | FileCheck %s

!ids = tensor<?x?xi32>
!x = tensor<?x?x8xf32>
!heads = tensor<?x?x2x4xf32>
!angles = tensor<?x?x2xf32>
!v = tensor<8xf32>

// CHECK: transformer.model "tiny" max_positions 128 dtype bf16
transformer.model "tiny" max_positions 128 dtype bf16
// CHECK: transformer.checkpoint {ignored = ["attn.bias"], path = "w", ties = {a = "b"}}
transformer.checkpoint {path = "w", ignored = ["attn.bias"], ties = {a = "b"}}

// CHECK-LABEL: func.func @dense
func.func @dense(%ids: !ids) -> !x {
  // CHECK: transformer.weight "h.{layer}.w" transposed rows 8 of 24 : tensor<8x8xf32>
  %w = transformer.weight "h.{layer}.w" transposed rows 8 of 24 : tensor<8x8xf32>
  %g = transformer.weight "g" : !v
  // CHECK: transformer.embedding %{{.*}}, %{{.*}} scale 55.5 : tensor<?x?xi32>, tensor<8x8xf32>
  %0 = transformer.embedding %ids, %w scale 55.5 : !ids, tensor<8x8xf32>
  // CHECK: transformer.linear %{{.*}}, %{{.*}} {scope = "mlp"} : tensor<?x?x8xf32>, tensor<8x8xf32>
  %1 = transformer.linear %0, %w {scope = "mlp"} : !x, tensor<8x8xf32>
  // CHECK: transformer.bias %{{.*}}, %{{.*}} :
  %2 = transformer.bias %1, %g : !x, !v
  // CHECK: transformer.rms_norm %{{.*}}, %{{.*}} eps 1.0e-05 unit_offset :
  %3 = transformer.rms_norm %2, %g eps 1.0e-5 unit_offset : !x, !v
  // CHECK: transformer.layer_norm %{{.*}}, %{{.*}}, %{{.*}} eps 0.5 :
  %4 = transformer.layer_norm %3, %g, %g eps 0.5 : !x, !v
  // CHECK: transformer.activation silu
  %5 = transformer.activation silu %4 : !x
  // CHECK: transformer.bias_gelu gelu_erf
  %6 = transformer.bias_gelu gelu_erf %5, %g : !x, !v
  // CHECK: transformer.glu gelu_tanh %{{[0-9]+}}, %{{.*}} bias(%{{.*}} : tensor<8xf32>) :
  %7 = transformer.glu gelu_tanh %6, %5 bias(%g : !v) : !x
  // CHECK: transformer.reduce max
  %8 = transformer.reduce max %7 : !x
  // CHECK: transformer.broadcast %{{.*}} : tensor<?x?x1xf32> to tensor<?x?x8xf32>
  %9 = transformer.broadcast %8 : tensor<?x?x1xf32> to !x
  // CHECK: transformer.layer 3 @block(%{{.*}}) : (tensor<?x?x8xf32>) -> tensor<?x?x8xf32>
  %10 = transformer.layer 3 @block(%9) : (!x) -> !x
  return %10 : !x
}

// CHECK-LABEL: func.func @block
func.func @block(%x: !x) -> !x {
  // CHECK: transformer.positions : tensor<?x?xi32>
  %p = transformer.positions : !ids
  // CHECK: transformer.rotary_angles %{{.*}} scale 1.25 frequencies [1.0, 0.01] :
  %cos, %sin = transformer.rotary_angles %p scale 1.25 frequencies [1.0, 0.01] : !ids
  // CHECK: transformer.reshape %{{.*}} : tensor<?x?x8xf32> to tensor<?x?x2x4xf32>
  %h = transformer.reshape %x : !x to !heads
  // CHECK: transformer.rope %{{.*}}, %{{.*}}, %{{.*}} interleaved :
  %r = transformer.rope %h, %cos, %sin interleaved : !heads, !angles
  // CHECK: transformer.attention %{{.*}} scale 0.5 window 7 soft_cap 30.0 :
  %a = transformer.attention %r, %r, %h scale 0.5 window 7 soft_cap 30.0 : !heads, !heads
  // CHECK: transformer.slice %{{.*}} from 1 to 3 :
  %s = transformer.slice %x from 1 to 3 : !x
  // CHECK: transformer.splat -2.0 : tensor<?x?x6xf32>
  %c = transformer.splat -2.0 : tensor<?x?x6xf32>
  // CHECK: transformer.concat %{{.*}}, %{{.*}} : tensor<?x?x2xf32>, tensor<?x?x6xf32>
  %y = transformer.concat %s, %c : !angles, tensor<?x?x6xf32>
  return %y : !x
}

// CHECK-LABEL: func.func @experts
func.func @experts(%x: !x, %w: tensor<8x4x8xf32>) -> tensor<?x?x4xf32> {
  // CHECK: transformer.route %{{.*}} top 2 renormalize :
  %weights, %experts = transformer.route %x top 2 renormalize : !x
  // CHECK: transformer.expert_linear %{{.*}} : tensor<?x?x8xf32>, tensor<8x4x8xf32>, tensor<?x?x2xi32>
  %y = transformer.expert_linear %x, %w, %experts : !x, tensor<8x4x8xf32>, tensor<?x?x2xi32>
  // CHECK: transformer.mix_experts
  %z = transformer.mix_experts %y, %weights : !heads, !angles
  return %z : tensor<?x?x4xf32>
}

// CHECK-LABEL: func.func @step
func.func @step(%h: !heads, %x: !x, %last: tensor<4xi32>, %s: !transformer.state) {
  // CHECK: transformer.step_array cache_indices : tensor<?x?xi32>
  %i = transformer.step_array cache_indices : !ids
  // CHECK: transformer.feed_tokens
  %t = transformer.feed_tokens %i, %last : !ids, tensor<4xi32>
  // CHECK: transformer.cache 1 width 8
  %c = transformer.cache 1 width 8
  // CHECK: transformer.fusion generated {
  // CHECK-NEXT: transformer.cache_write %{{.*}} to %{{.*}} at
  // CHECK-NEXT: transformer.yield
  %k = transformer.fusion generated {
    %w = transformer.cache_write %h to %c at %i : !heads, !ids
    transformer.yield %w : !transformer.state
  } : !transformer.state
  // CHECK: transformer.paged_attention %{{.*}} kv_heads 2 scale 0.5 window 3 :
  %a = transformer.paged_attention %h, %k, %k at %i, %i, %s, %s kv_heads 2 scale 0.5 window 3 : !heads, !ids, !ids
  // CHECK: transformer.gather_rows %{{.*}} to tensor<?x?x8xf32, "sequences">
  %g = transformer.gather_rows %x at %i : !x, !ids to tensor<?x?x8xf32, "sequences">
  // CHECK: transformer.sample %{{.*}} by
  transformer.sample %x by %s, %s to %s, %s, %s : !x
  // CHECK: transformer.logprob
  %l = transformer.logprob %x, %i : !x, !ids to tensor<?x?xf32>
  // CHECK: transformer.extent sequences
  %replicas, %rows = transformer.extent sequences
  return
}

// CHECK-LABEL: func.func @other_attention
func.func @other_attention(%h: !heads, %v: tensor<?x?x2x6xf32>, %each: tensor<2xf32>, %rate: !angles) {
  // CHECK: scale 0.5 sinks(%{{.*}} : tensor<2xf32>) : tensor<?x?x2x4xf32>, tensor<?x?x2x4xf32>, tensor<?x?x2x6xf32>
  %0 = transformer.attention %h, %h, %v scale 0.5 sinks(%each : tensor<2xf32>) : !heads, !heads, tensor<?x?x2x6xf32>
  // CHECK: window 3 per_head(%{{.*}} : tensor<2xf32>) scores {
  // CHECK: transformer.yield %{{.*}} : f32
  %1 = transformer.attention %h, %h, %h scale 0.5 window 3 per_head(%each : tensor<2xf32>) scores {
  ^scaled(%score: f32, %query: f32, %key: f32, %factor: f32):
    %product = arith.mulf %score, %factor : f32
    transformer.yield %product : f32
  } : !heads, !heads
  // CHECK: transformer.delta_rule %{{.*}} log_decay %{{.*}} beta
  %2 = transformer.delta_rule %h, %h, %v log_decay %rate beta %rate : !heads, tensor<?x?x2x6xf32>, !angles
  return
}
