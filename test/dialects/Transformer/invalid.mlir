// RUN: llmc-opt %s -split-input-file -verify-diagnostics

func.func @wrong_k(%x: tensor<?x?x8xf32>, %w: tensor<4x6xf32>) {
  // expected-error @+1 {{the weight takes 6 inputs but rows have 8}}
  %y = transformer.linear %x, %w : tensor<?x?x8xf32>, tensor<4x6xf32>
  return
}

// -----

func.func @static_batch(%x: tensor<1x2x8xf32>, %w: tensor<4x8xf32>) {
  // expected-error @+1 {{the first operand must be an activation}}
  %y = transformer.linear %x, %w : tensor<1x2x8xf32>, tensor<4x8xf32>
  return
}

// -----

func.func @scalar_operand(%x: tensor<f32>) {
  // expected-error @+1 {{the first operand must be an activation}}
  %y = transformer.reduce sum %x : tensor<f32>
  return
}

// -----

func.func @short_gain(%x: tensor<?x?x8xf32>, %g: tensor<6xf32>) {
  // expected-error @+1 {{gain has 6 elements but rows have 8}}
  %y = transformer.rms_norm %x, %g eps 1.0e-6 : tensor<?x?x8xf32>, tensor<6xf32>
  return
}

// -----

func.func @negative_eps(%x: tensor<?x?x8xf32>, %g: tensor<8xf32>) {
  // expected-error @+1 {{must not be negative}}
  %y = transformer.layer_norm %x, %g, %g eps -1.0 : tensor<?x?x8xf32>, tensor<8xf32>
  return
}

// -----

func.func @huge_eps(%x: tensor<?x?x8xf32>, %g: tensor<8xf32>) {
  // expected-error @+1 {{is not a finite f32}}
  %y = transformer.rms_norm %x, %g eps 1.0e99 : tensor<?x?x8xf32>, tensor<8xf32>
  return
}

// -----

func.func @short_bias(%x: tensor<?x?x8xf32>, %g: tensor<6xf32>) {
  // expected-error @+1 {{bias has 6 elements but rows have 8}}
  %y = transformer.bias %x, %g : tensor<?x?x8xf32>, tensor<6xf32>
  return
}

// -----

func.func @bias_silu(%x: tensor<?x?x8xf32>, %g: tensor<8xf32>) {
  // expected-error @+1 {{takes gelu_erf or gelu_tanh, not silu}}
  %y = transformer.bias_gelu silu %x, %g : tensor<?x?x8xf32>, tensor<8xf32>
  return
}

// -----

func.func @short_gate_bias(%x: tensor<?x?x8xf32>, %g: tensor<6xf32>) {
  // expected-error @+1 {{the gate's bias has 6 elements}}
  %y = transformer.glu silu %x bias(%g : tensor<6xf32>), %x : tensor<?x?x8xf32>
  return
}

// -----

func.func @too_many_angles(%x: tensor<?x?x4x8xf32>, %a: tensor<?x?x8xf32>) {
  // expected-error @+1 {{cannot rotate 8 pairs in heads of size 8}}
  %y = transformer.rope %x, %a, %a : tensor<?x?x4x8xf32>, tensor<?x?x8xf32>
  return
}

// -----

func.func @uneven_groups(%q: tensor<?x?x4x8xf32>, %k: tensor<?x?x3x8xf32>) {
  // expected-error @+1 {{cannot share 3 KV heads evenly among 4 query heads}}
  %y = transformer.attention %q, %k, %k scale 1.0 : tensor<?x?x4x8xf32>, tensor<?x?x3x8xf32>
  return
}

// -----

func.func @unequal_heads(%q: tensor<?x?x4x8xf32>, %k: tensor<?x?x4x6xf32>) {
  // expected-error @+1 {{query heads have size 8 but key heads have 6}}
  %y = transformer.attention %q, %k, %k scale 1.0 : tensor<?x?x4x8xf32>, tensor<?x?x4x6xf32>
  return
}

// -----

func.func @zero_cap(%q: tensor<?x?x4x8xf32>) {
  // expected-error @+1 {{must be positive}}
  %y = transformer.attention %q, %q, %q scale 1.0 soft_cap 0.0 : tensor<?x?x4x8xf32>, tensor<?x?x4x8xf32>
  return
}

// -----

func.func @too_many_experts(%x: tensor<?x?x8xf32>) {
  // expected-error @+1 {{cannot choose 9 of 8 experts}}
  %w, %e = transformer.route %x top 9 : tensor<?x?x8xf32>
  return
}

// -----

func.func @wrong_assignments(%x: tensor<?x?x4x8xf32>, %w: tensor<3x5x8xf32>, %e: tensor<?x?x2xi32>) {
  // expected-error @+1 {{for each of its 2 assignments}}
  %y = transformer.expert_linear %x, %w, %e : tensor<?x?x4x8xf32>, tensor<3x5x8xf32>, tensor<?x?x2xi32>
  return
}

// -----

func.func @wrong_mix(%x: tensor<?x?x4x8xf32>, %w: tensor<?x?x8xf32>) {
  // expected-error @+1 {{has 8 weights for 4 assignments}}
  %y = transformer.mix_experts %x, %w : tensor<?x?x4x8xf32>, tensor<?x?x8xf32>
  return
}

// -----

func.func @wrong_reshape(%x: tensor<?x?x8xf32>) {
  // expected-error @+1 {{cannot regroup 8 elements as 32}}
  %y = transformer.reshape %x : tensor<?x?x8xf32> to tensor<?x?x4x8xf32>
  return
}

// -----

func.func @slice_past_end(%x: tensor<?x?x8xf32>) {
  // expected-error @+1 {{cannot take 4 to 9 of an axis of size 8}}
  %y = transformer.slice %x from 4 to 9 : tensor<?x?x8xf32>
  return
}

// -----

func.func @ragged_concat(%x: tensor<?x?x4x8xf32>, %z: tensor<?x?x2x8xf32>) {
  // expected-error @+1 {{differ before the last axis}}
  %y = transformer.concat %x, %z : tensor<?x?x4x8xf32>, tensor<?x?x2x8xf32>
  return
}

// -----

func.func @wrong_broadcast(%x: tensor<6xf32>) {
  // expected-error @+1 {{cannot repeat}}
  %y = transformer.broadcast %x : tensor<6xf32> to tensor<?x?x8xf32>
  return
}

// -----

func.func @flat_experts() {
  // expected-error @+1 {{stacks experts, so it needs rank 3, not 2}}
  %w = transformer.weight "e.{expert}" : tensor<4x4xf32>
  return
}

// -----

func.func @transposed_vector() {
  // expected-error @+1 {{can only transpose a stored matrix}}
  %w = transformer.weight "w" transposed : tensor<4xf32>
  return
}

// -----

func.func @rows_past_end() {
  // expected-error @+1 {{cannot take 4 rows from row 6 of 8}}
  %w = transformer.weight "w" rows 6 of 8 : tensor<4xf32>
  return
}

// -----

func.func @missing_layer(%x: tensor<?x?x8xf32>) {
  // expected-error @+1 {{@nowhere is not a function with a body}}
  transformer.layer 0 @nowhere(%x) : (tensor<?x?x8xf32>) -> ()
  return
}

// -----

func.func @mistyped_layer(%x: tensor<?x?x8xf32>) {
  // expected-error @+1 {{but @mistyped_layer has}}
  transformer.layer 0 @mistyped_layer() : () -> ()
  return
}

// -----

func.func @mistyped_fusion(%x: tensor<?x?x8xf32>) {
  // expected-error @+1 {{must yield values of its result types}}
  %y = transformer.fusion generated { transformer.yield } : tensor<?x?x8xf32>
  return
}

// -----

// expected-error @+1 {{which is not a name}}
transformer.checkpoint {ties = {a = 1}}

// -----

func.func @no_frequencies(%p: tensor<?x?xi32>) {
  // expected-error @+1 {{the number of frequencies is 0 but must be from 1 to}}
  %cos, %sin = transformer.rotary_angles %p frequencies [] : tensor<?x?xi32>
  return
}

// -----

func.func @no_experts(%x: tensor<?x?x8xf32>) {
  // expected-error @+1 {{top is 0 but must be from 1 to}}
  %w, %e = transformer.route %x top 0 : tensor<?x?x8xf32>
  return
}

// -----

func.func @dynamic_weight(%x: tensor<?x?x8xf32>, %w: tensor<?x8xf32>) {
  // expected-error @+1 {{expected an activation or a static tensor}}
  %y = transformer.linear %x, %w : tensor<?x?x8xf32>, tensor<?x8xf32>
  return
}

// -----

func.func @other_channels(%x: tensor<?x?x8xf32>, %filter: tensor<6x3xf32>) {
  // expected-error @+1 {{has filters for 6 channels, but rows have 8}}
  %y = transformer.causal_conv %x, %filter : tensor<?x?x8xf32>, tensor<6x3xf32>
  return
}

// -----

func.func @long_filter(%x: tensor<?x?x8xf32>, %filter: tensor<8x65xf32>) {
  // expected-error @+1 {{has 65 taps; the limit is 64}}
  %y = transformer.causal_conv %x, %filter : tensor<?x?x8xf32>, tensor<8x65xf32>
  return
}

// -----

func.func @matrix_as_buffer() {
  // expected-error @+1 {{is a buffer, so it must be a vector}}
  %w = transformer.weight "w" buffer : tensor<2x2xf32>
  return
}

// -----

func.func @unequal_tables(%ids: tensor<?x?xi32>) {
  // expected-error @+1 {{needs a length and 2 frequencies}}
  %cos, %sin = transformer.rotary_angles %ids frequencies [1.0, 0.5] beyond 8 [1.0] : tensor<?x?xi32>
  return
}

// -----

func.func @sinks_for_other_heads(%h: tensor<?x?x2x4xf32>, %sinks: tensor<3xf32>) {
  // expected-error @+1 {{has a vector of 3 elements for 2 query heads}}
  %0 = transformer.attention %h, %h, %h scale 0.5 sinks(%sinks : tensor<3xf32>) : tensor<?x?x2x4xf32>, tensor<?x?x2x4xf32>
  return
}

// -----

func.func @fewer_value_heads(%h: tensor<?x?x2x4xf32>, %v: tensor<?x?x1x4xf32>) {
  // expected-error @+1 {{has 2 key heads but 1 value heads}}
  %0 = transformer.attention %h, %h, %v scale 0.5 : tensor<?x?x2x4xf32>, tensor<?x?x2x4xf32>, tensor<?x?x1x4xf32>
  return
}

// -----

func.func @no_positions(%h: tensor<?x?x2x4xf32>) {
  // expected-error @+1 {{gives its region f32 arguments}}
  %0 = transformer.attention %h, %h, %h scale 0.5 scores {
  ^same(%score: f32):
    transformer.yield %score : f32
  } : tensor<?x?x2x4xf32>, tensor<?x?x2x4xf32>
  return
}

// -----

func.func @decays_for_other_heads(%h: tensor<?x?x2x4xf32>, %rate: tensor<?x?x3xf32>) {
  // expected-error @+1 {{has 3 decays and betas for 2 value heads}}
  %0 = transformer.delta_rule %h, %h, %h log_decay %rate beta %rate : tensor<?x?x2x4xf32>, tensor<?x?x2x4xf32>, tensor<?x?x3xf32>
  return
}
