// RUN: llmc-opt %s -llmc-input -llmc-raise -llmc-derive -llmc-fuse -exec-schedule=arch=sm_90 | FileCheck %s

!ids = tensor<?x?xi32>
!x = tensor<?x?x16xf32>
!w = tensor<16x16xf32>
!heads = tensor<?x?x2x8xf32>
!angles = tensor<?x?x2xf32>

transformer.model "m" max_positions 128 dtype bf16

func.func @block(%x: !x, %cos: !angles, %sin: !angles) -> !x {
  %wq = transformer.weight "{layer}.q" : !w
  %wv = transformer.weight "{layer}.v" transposed : !w
  %wg = transformer.weight "{layer}.gate" : !w
  %wu = transformer.weight "{layer}.up" : !w
  %q0 = transformer.linear %x, %wq {scope = "attention"} : !x, !w
  %v0 = transformer.linear %x, %wv {scope = "attention"} : !x, !w
  %q1 = transformer.reshape %q0 : !x to !heads
  %v = transformer.reshape %v0 : !x to !heads
  %q = transformer.rope %q1, %cos, %sin : !heads, !angles
  %a = transformer.attention %q, %q, %v scale 1.0 : !heads, !heads
  %joined = transformer.reshape %a : !heads to !x
  %gate = transformer.linear %joined, %wg {scope = "mlp"} : !x, !w
  %up = transformer.linear %joined, %wu {scope = "mlp"} : !x, !w
  %y = transformer.glu silu %gate, %up : !x
  return %y : !x
}

func.func @forward(%tokens: !ids) -> !x {
  %table = transformer.weight "table" : !w
  %x0 = transformer.embedding %tokens, %table : !ids, !w
  %p = transformer.positions : !ids
  %cos, %sin = transformer.rotary_angles %p frequencies [1.0, 0.1] : !ids
  %x1 = transformer.layer 0 @block(%x0, %cos, %sin) : (!x, !angles, !angles) -> !x
  %x2 = transformer.layer 1 @block(%x1, %cos, %sin) : (!x, !angles, !angles) -> !x
  %logits = transformer.linear %x2, %table : !x, !w
  return %logits : !x
}

// CHECK-LABEL: exec.program @decode
// CHECK: exec.weight [[TABLE:tensor<16x16xbf16> .*"table".*]]{{$}}

// In each head, the rotated channels 0, 1 and 2, 3 interleave, and the rest stay.
// CHECK: exec.weight tensor<32x16xbf16> [
// CHECK-SAME: tensor = "0.q", shape = [16, 16], rows = 2, groups = 2, from_group = 8, to_group = 8, to_step = 2>
// CHECK-SAME: tensor = "0.q", shape = [16, 16], rows = 2, groups = 2, from = 2, from_group = 8, to = 1, to_group = 8, to_step = 2>
// CHECK-SAME: tensor = "0.q", shape = [16, 16], rows = 4, groups = 2, from = 4, from_group = 8, to = 4, to_group = 8>
// CHECK-SAME: tensor = "0.v", shape = [16, 16], rows = 16, to = 16, transposed = true>

// The layer's input was stored in f32, and a matmul on CUDA reads 16 bits.
// CHECK: exec.dispatch @convert(
// CHECK: exec.cache 0 bytes 32
// CHECK: exec.dispatch @[[QKV:[a-z_0-9]+]]({{.*}}) over tokens {scope = "layers.0.attention"}
// CHECK: exec.dispatch @paged_attention(
// CHECK: tensor = "0.gate", shape = [16, 16], rows = 16, to_step = 2>
// CHECK-SAME: tensor = "0.up", shape = [16, 16], rows = 16, to = 1, to_step = 2>

// The next layer has its own weights and caches, and the same routine.
// CHECK: tensor = "1.q"
// CHECK: exec.cache 2 bytes 32
// CHECK: exec.dispatch @[[QKV]]({{.*}}) over tokens {scope = "layers.1.attention"}

// The tied head has the table's own recipe, so it is loaded once.
// CHECK: exec.weight [[TABLE]]
// CHECK: exec.dispatch @sample

// CHECK-LABEL: exec.program @score
// CHECK: exec.cache 0 bytes 32
// CHECK-NOT: @block
