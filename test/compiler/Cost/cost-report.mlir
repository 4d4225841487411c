// RUN: llmc-opt %s -llmc-input -llmc-cost-report="format=csv" -o /dev/null | FileCheck %s
// RUN: llmc-opt %s -llmc-input -llmc-cost-report="phase=train attention=full format=csv" \
// RUN:   -o /dev/null | FileCheck %s --check-prefix=TRAIN
// RUN: llmc-opt %s -llmc-input -llmc-cost-report -o /dev/null | FileCheck %s --check-prefix=TABLE

// A model without layers or scopes, whose keys and values come through a narrow matmul. Its parts
// follow from the data flow alone. There are 8 tokens, and a window of 4 leaves 26 pairs.

// CHECK:      layer,part,parameters,trained_parameters,model_flops,forward_flops,backward_flops,
// CHECK-NEXT: "embedding",embedding,160,0,0,0,0,
// 16 x 16 twice, 16 x 8 and 8 x 16, and a gain: 2 * 8 * 768.
// CHECK-NEXT: "body",projections,784,0,12288,12288,0,
// 4 * 16 * 26
// CHECK-NEXT: "body",attention,0,0,1664,1664,0,
// CHECK-NEXT: "body",router,64,0,1024,1024,0,
// Two experts of four: 2 * 8 * 2 * 256.
// CHECK-NEXT: "body",experts,1024,0,8192,8192,0,
// The tied head has no parameters of its own.
// CHECK-NEXT: "head",head,0,0,2560,2560,0,

// The backward pass of attention counts twice, and its kernel multiplies queries and keys again.
// TRAIN:      "body",projections,784,784,36864,12288,24576,36864,0,0,
// TRAIN-NEXT: "body",attention,0,0,12288,4096,8192,14336,2048,0,
// TRAIN:      "head",head,0,0,7680,2560,5120,7680,0,0,
// 18 operations for each of 2032 parameters.
// TRAIN-NEXT: "optimizer",optimizer,0,0,0,0,0,0,0,0,36576,

// TABLE: convention matmuls alone; a multiply-add is 2; attention counts the exact unmasked
// TABLE: model FLOPs 25,728
// TABLE: Megatron - - does not apply: it needs every matmul but the head to be in a layer

!ids = tensor<?x?xi32>
!hidden = tensor<?x?x16xf32>
!heads = tensor<?x?x1x16xf32>

transformer.model "flat" max_positions 8 dtype f32

func.func @forward(%tokens: !ids) -> tensor<?x?x10xf32> {
  %table = transformer.weight "table" : tensor<10x16xf32>
  %x = transformer.embedding %tokens, %table : !ids, tensor<10x16xf32>
  %gain = transformer.weight "gain" : tensor<16xf32>
  %normed = transformer.rms_norm %x, %gain eps 1.0e-5 : !hidden, tensor<16xf32>
  %wq = transformer.weight "query" : tensor<16x16xf32>
  %query = transformer.linear %normed, %wq : !hidden, tensor<16x16xf32>
  %wdown = transformer.weight "down" : tensor<8x16xf32>
  %latent = transformer.linear %normed, %wdown : !hidden, tensor<8x16xf32>
  %wup = transformer.weight "up" : tensor<16x8xf32>
  %shared = transformer.linear %latent, %wup : tensor<?x?x8xf32>, tensor<16x8xf32>
  %q = transformer.reshape %query : !hidden to !heads
  %kv = transformer.reshape %shared : !hidden to !heads
  %heads = transformer.attention %q, %kv, %kv scale 0.25 window 4 : !heads, !heads
  %joined = transformer.reshape %heads : !heads to !hidden
  %wo = transformer.weight "output" : tensor<16x16xf32>
  %attended = transformer.linear %joined, %wo : !hidden, tensor<16x16xf32>
  %y = arith.addf %x, %attended : !hidden

  %wr = transformer.weight "router" : tensor<4x16xf32>
  %scores = transformer.linear %y, %wr : !hidden, tensor<4x16xf32>
  %shares, %chosen = transformer.route %scores top 2 : tensor<?x?x4xf32>
  %stack = transformer.weight "experts.{expert}" : tensor<4x16x16xf32>
  %slots = transformer.expert_linear %y, %stack, %chosen : !hidden, tensor<4x16x16xf32>, tensor<?x?x2xi32>
  %z = transformer.mix_experts %slots, %shares : tensor<?x?x2x16xf32>, tensor<?x?x2xf32>
  %logits = transformer.linear %z, %table : !hidden, tensor<10x16xf32>
  return %logits : tensor<?x?x10xf32>
}
