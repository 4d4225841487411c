// One layer for each derivative rule. FiniteDifferenceTest.cpp puts each between an embedding and a
// head, and trains it. A layer's input is random and of about unit size.

!x = tensor<?x?x16xf32>
!v = tensor<16xf32>
!w = tensor<16x16xf32>
!heads = tensor<?x?x2x8xf32>
!one = tensor<?x?x1xf32>

func.func private @matmul(%x: !x) -> !x {
  %w = transformer.weight "w" : !w
  %b = transformer.weight "b" : !v
  %0 = transformer.linear %x, %w : !x, !w
  %1 = transformer.bias %0, %b : !x, !v
  // The same weight again, the other way round.
  %2 = transformer.linear %1, %w transposed : !x, !w
  return %2 : !x
}

func.func private @computed_weights(%x: !x) -> !x {
  %w = transformer.weight "w" : !w
  %g = transformer.weight "g" : !v
  %squashed = math.tanh %w : !w
  %gain = math.sin %g : !v
  %0 = transformer.rms_norm %x, %gain eps 1.0e-5 : !x, !v
  %1 = transformer.linear %0, %squashed : !x, !w
  return %1 : !x
}

func.func private @norms(%x: !x) -> !x {
  %g = transformer.weight "g" : !v
  %b = transformer.weight "b" : !v
  %h = transformer.weight "h" : tensor<8xf32>
  %0 = transformer.layer_norm %x, %g, %b eps 0.1 : !x, !v
  %1 = transformer.reshape %0 : !x to !heads
  %2 = transformer.rms_norm %1, %h eps 0.1 unit_offset : !heads, tensor<8xf32>
  %3 = transformer.reshape %2 : !heads to !x
  %4 = arith.addf %3, %x : !x
  return %4 : !x
}

func.func private @activations(%x: !x) -> !x {
  %0 = transformer.activation silu %x : !x
  %1 = transformer.activation gelu_erf %x : !x
  %2 = transformer.activation gelu_tanh %x : !x
  %3 = transformer.activation relu %x : !x
  %4 = arith.mulf %3, %3 : !x
  %5 = arith.addf %0, %1 : !x
  %6 = arith.subf %2, %4 : !x
  %7 = arith.addf %5, %6 : !x
  return %7 : !x
}

func.func private @scores(%x: !x) -> !x {
  %0 = transformer.activation sigmoid %x : !x
  %1 = transformer.softmax %x : !x
  // The choice must not change under a small step, so it goes by the position.
  %ids = transformer.positions : tensor<?x?xi32>
  %cos, %sin = transformer.rotary_angles %ids frequencies [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0] : tensor<?x?xi32>
  %weights, %experts = transformer.route %cos top 8 : tensor<?x?x9xf32>
  %2 = transformer.take %0 at %experts : !x, tensor<?x?x8xi32>
  %3 = transformer.concat %2, %2 : tensor<?x?x8xf32>, tensor<?x?x8xf32>
  %4 = arith.addf %1, %3 : !x
  return %4 : !x
}

func.func private @composites(%x: !x) -> !x {
  %w = transformer.weight "w" : !w
  %a = transformer.weight "a" : !v
  %b = transformer.weight "b" : !v
  %c = transformer.weight "c" : !v
  %up = transformer.linear %x, %w : !x, !w
  %0 = transformer.glu silu %x bias(%a : !v), %up bias(%b : !v) : !x
  %1 = transformer.glu gelu_tanh %up, %x : !x
  %2 = transformer.bias_gelu gelu_erf %1, %c : !x, !v
  %3 = arith.addf %0, %2 : !x
  return %3 : !x
}

// The angles are learned here, so they need gradients too.
func.func private @rope(%x: !x) -> !x {
  %h = transformer.reshape %x : !x to !heads
  %cos = transformer.slice %x from 0 to 3 : !x
  %sin = transformer.slice %x from 5 to 8 : !x
  %0 = transformer.rope %h, %cos, %sin : !heads, tensor<?x?x3xf32>
  %1 = transformer.rope %0, %sin, %cos interleaved inverse : !heads, tensor<?x?x3xf32>
  %2 = transformer.reshape %1 : !heads to !x
  return %2 : !x
}

// Grouped heads, a window shorter than a sequence, and scores that reach the cap.
func.func private @attention(%x: !x) -> !x {
  %w = transformer.weight "w" : !w
  %kv = transformer.linear %x, %w : !x, !w
  %k0 = transformer.slice %kv from 0 to 8 : !x
  %v0 = transformer.slice %kv from 8 to 16 : !x
  %q = transformer.reshape %x : !x to !heads
  %k = transformer.reshape %k0 : tensor<?x?x8xf32> to tensor<?x?x1x8xf32>
  %v = transformer.reshape %v0 : tensor<?x?x8xf32> to tensor<?x?x1x8xf32>
  %0 = transformer.attention %q, %k, %v scale 0.7 window 3 soft_cap 1.5 : !heads, tensor<?x?x1x8xf32>
  %1 = transformer.attention %0, %q, %0 scale 0.4 : !heads, !heads
  %2 = transformer.reshape %1 : !heads to !x
  return %2 : !x
}

// Every expert is chosen, so that no small step changes the choice.
func.func private @experts(%x: !x) -> !x {
  %router = transformer.weight "router" : tensor<2x16xf32>
  %up = transformer.weight "up.{expert}" : tensor<2x8x16xf32>
  %down = transformer.weight "down" : tensor<2x16x8xf32>
  %logits = transformer.linear %x, %router : !x, tensor<2x16xf32>
  %weights, %experts = transformer.route %logits top 2 renormalize : tensor<?x?x2xf32>
  %0 = transformer.expert_linear %x, %up, %experts : !x, tensor<2x8x16xf32>, tensor<?x?x2xi32>
  %table = transformer.weight "biases" : tensor<2x8xf32>
  %biases = transformer.expert_bias %experts, %table : tensor<?x?x2xi32>, tensor<2x8xf32>
  %biased = arith.addf %0, %biases : !heads
  %1 = math.tanh %biased : !heads
  %2 = transformer.expert_linear %1, %down, %experts : !heads, tensor<2x16x8xf32>, tensor<?x?x2xi32>
  %3 = transformer.mix_experts %2, %weights : tensor<?x?x2x16xf32>, tensor<?x?x2xf32>
  return %3 : !x
}

// The offsets keep the same two experts ahead.
func.func private @routing(%x: !x) -> !x {
  %offsets = arith.constant dense<[0.0, 2.5, 0.0, 5.0]> : tensor<4xf32>
  %some = transformer.slice %x from 0 to 4 : !x
  %bounded = math.tanh %some : tensor<?x?x4xf32>
  %logits = transformer.bias %bounded, %offsets : tensor<?x?x4xf32>, tensor<4xf32>
  %plain, %e0 = transformer.route %logits top 2 : tensor<?x?x4xf32>
  %scaled, %e1 = transformer.route %logits top 2 renormalize : tensor<?x?x4xf32>
  %rest = transformer.slice %x from 4 to 16 : !x
  %y = transformer.concat %plain, %scaled, %rest : tensor<?x?x2xf32>, tensor<?x?x2xf32>, tensor<?x?x12xf32>
  return %y : !x
}

func.func private @reductions(%x: !x) -> !x {
  %m = transformer.weight "m" : tensor<2x1xf32>
  %peak = transformer.reduce max %x : !x
  %0 = transformer.broadcast %peak : !one to !x
  %h = transformer.reshape %x : !x to !heads
  %sum = transformer.reduce sum %h : !heads
  %1 = transformer.broadcast %sum : tensor<?x?x2x1xf32> to !heads
  %2 = transformer.broadcast %m : tensor<2x1xf32> to !heads
  %3 = arith.mulf %1, %2 : !heads
  %4 = transformer.reshape %3 : !heads to !x
  %5 = arith.subf %4, %0 : !x
  return %5 : !x
}

func.func private @arithmetic(%x: !x) -> !x {
  %two = transformer.splat 2.0 : !x
  %sin = math.sin %x : !x
  %above = arith.addf %sin, %two : !x
  %0 = arith.divf %x, %above : !x
  %1 = arith.negf %0 : !x
  %2 = math.fma %1, %x, %sin : !x
  %below = arith.negf %above : !x
  %3 = arith.maximumf %below, %sin : !x
  %4 = arith.minnumf %below, %sin : !x
  %5 = math.absf %4 : !x
  %holds = arith.cmpf olt, %below, %sin : !x
  %6 = arith.select %holds, %3, %x : tensor<?x?x16xi1>, !x
  %7 = arith.select %holds, %5, %2 : tensor<?x?x16xi1>, !x
  %8 = arith.mulf %6, %7 : !x
  %9 = arith.maxnumf %2, %2 : !x
  %10 = arith.addf %8, %9 : !x
  %11 = math.clampf %below to [%sin, %two] : !x
  %12 = math.clampf %sin to [%below, %above] : !x
  %13 = math.fma %11, %12, %10 : !x
  return %13 : !x
}

func.func private @exponentials(%x: !x) -> !x {
  %t = math.tanh %x : !x
  %0 = math.exp %t : !x
  %1 = math.log1p %0 : !x
  %2 = math.exp2 %1 : !x
  %3 = math.log10 %2 : !x
  %4 = math.expm1 %3 : !x
  %5 = math.log2 %4 : !x
  %6 = math.log %2 : !x
  %7 = arith.addf %5, %6 : !x
  return %7 : !x
}

func.func private @powers_and_waves(%x: !x) -> !x {
  %two = transformer.splat 2.0 : !x
  %cos = math.cos %x : !x
  %positive = arith.addf %cos, %two : !x
  %0 = math.sqrt %positive : !x
  %1 = math.rsqrt %positive : !x
  %2 = math.erf %x : !x
  %3 = math.atan %x : !x
  %4 = math.powf %0, %2 : !x
  %5 = arith.mulf %1, %3 : !x
  %6 = arith.addf %4, %5 : !x
  return %6 : !x
}

// Half of the bases are 0, whose logarithm must not reach the exponent's gradient.
func.func private @power_of_zero(%x: !x) -> !x {
  %w = transformer.weight "w" : !w
  %two = transformer.splat 2.5 : !x
  %0 = transformer.linear %x, %w : !x, !w
  %1 = math.tanh %0 : !x
  %exponent = arith.addf %1, %two : !x
  %base = transformer.activation relu %x : !x
  %2 = math.powf %base, %exponent : !x
  %3 = arith.addf %x, %2 : !x
  return %3 : !x
}

// Its filter is longer than the second sequence, and must not reach into the first.
func.func private @convolution(%x: !x) -> !x {
  %filter = transformer.weight "filter" : tensor<16x4xf32>
  %0 = transformer.causal_conv %x, %filter : !x, tensor<16x4xf32>
  return %0 : !x
}

func.func private @delta_rule(%x: !x) -> !x {
  %narrow = transformer.weight "narrow" : tensor<12x16xf32>
  %0 = transformer.linear %x, %narrow : !x, tensor<12x16xf32>
  %1 = transformer.activation sigmoid %0 : tensor<?x?x12xf32>
  %q = transformer.slice %0 from 0 to 4 : tensor<?x?x12xf32>
  %k = transformer.slice %1 from 4 to 8 : tensor<?x?x12xf32>
  %fading = transformer.slice %1 from 8 to 10 : tensor<?x?x12xf32>
  %beta = transformer.slice %1 from 10 to 12 : tensor<?x?x12xf32>
  %decay = arith.negf %fading : tensor<?x?x2xf32>
  %query = transformer.reshape %q : tensor<?x?x4xf32> to tensor<?x?x1x4xf32>
  %key = transformer.reshape %k : tensor<?x?x4xf32> to tensor<?x?x1x4xf32>
  %value = transformer.reshape %x : !x to tensor<?x?x2x8xf32>
  %2 = transformer.delta_rule %query, %key, %value log_decay %decay beta %beta
      : tensor<?x?x1x4xf32>, tensor<?x?x2x8xf32>, tensor<?x?x2xf32>
  %3 = transformer.reshape %2 : tensor<?x?x2x8xf32> to !x
  return %3 : !x
}

// Keys are narrower than values.
func.func private @open_attention(%x: !x) -> !x {
  %sinks = transformer.weight "sinks" : tensor<2xf32>
  %slopes = arith.constant dense<[0.5, 0.125]> : tensor<2xf32>
  %value = transformer.reshape %x : !x to tensor<?x?x2x8xf32>
  %query = transformer.slice %value from 0 to 3 : tensor<?x?x2x8xf32>
  %key = transformer.slice %value from 2 to 5 : tensor<?x?x2x8xf32>
  %0 = transformer.attention %query, %key, %value scale 0.5 sinks(%sinks : tensor<2xf32>)
      per_head(%slopes : tensor<2xf32>) scores {
  ^bent(%score: f32, %from: f32, %to: f32, %slope: f32):
    %distance = arith.subf %to, %from : f32
    %bias = arith.mulf %distance, %slope : f32
    %wave = math.sin %score : f32
    %sum = arith.addf %wave, %score : f32
    %biased = arith.addf %sum, %bias : f32
    transformer.yield %biased : f32
  } : tensor<?x?x2x3xf32>, tensor<?x?x2x3xf32>, tensor<?x?x2x8xf32>
  %1 = transformer.reshape %0 : tensor<?x?x2x8xf32> to !x
  return %1 : !x
}

func.func private @dropout(%x: !x) -> !x {
  %w = transformer.weight "w" : !w
  %0 = transformer.dropout %x rate 0.25 : !x
  %1 = transformer.linear %0, %w : !x, !w
  %2 = transformer.dropout %1 jitter rate 0.5 : !x
  %q = transformer.reshape %2 : !x to !heads
  %k = transformer.reshape %x : !x to !heads
  %3 = transformer.attention %q, %k, %q scale 0.3 dropout 0.4 : !heads, !heads
  %4 = transformer.reshape %3 : !heads to !x
  return %4 : !x
}
