// RUN: llmc-opt %s -transformer-annotate-rules | FileCheck %s

// `flops` is, for one token: matrix work, matrix work for each visible position, the rest.
// The figures are those of GPT-2 small: 2 * 768 * 2304 for QKV, and 4 * 768 for a pair of tokens.

!x = tensor<?x?x768xf32>
!heads = tensor<?x?x12x64xf32>

func.func @rules(%x: !x, %w: tensor<2304x768xf32>, %g: tensor<768xf32>, %stack: tensor<8x100x768xf32>,
                 %experts: tensor<?x?x2xi32>, %angles: tensor<?x?x32xf32>) {
  // CHECK: linear {{.*}} {flops = array<i64: 3538944, 0, 0>, rule = "bti,oi->bto"}
  %0 = transformer.linear %x, %w : !x, tensor<2304x768xf32>
  // CHECK: rms_norm {{.*}} rule = "bto,o->bto", whole = "o"}
  %1 = transformer.rms_norm %x, %g eps 1.0e-6 : !x, tensor<768xf32>
  // CHECK: reshape {{.*}} rule = "bt(cd)->btcd"}
  %h = transformer.reshape %x : !x to !heads
  // CHECK: reshape {{.*}} rule = "btcd->btef", whole = "cdef"}
  %2 = transformer.reshape %h : !heads to tensor<?x?x8x96xf32>
  // CHECK: attention {{.*}} {flops = array<i64: 0, 3072, 0>, rule = "bt(kg)d,btkd,btke->bt(kg)e", whole = "tde"}
  %3 = transformer.attention %h, %h, %h scale 0.125 : !heads, !heads
  // Only the two chosen experts of the eight count.
  // CHECK: expert_linear {{.*}} {flops = array<i64: 307200, 0, 0>, rule = "bti,eoi,btk->btko", whole = "k"}
  %4 = transformer.expert_linear %x, %stack, %experts : !x, tensor<8x100x768xf32>, tensor<?x?x2xi32>
  // CHECK: broadcast {{.*}} rule = "bto->btco"}
  %5 = transformer.broadcast %angles : tensor<?x?x32xf32> to tensor<?x?x12x32xf32>
  // CHECK: glu {{.*}} rule = "bto,bto,o->bto"}
  %6 = transformer.glu silu %x bias(%g : tensor<768xf32>), %x : !x
  return
}
