// There are 2^64 paths from the matmul to the norm, so no pass may follow each of them.
// RUN: llmc compile %s --target cpu --train full --compile-to fuse | FileCheck %s

// CHECK: the kernel that reduces it stores less

!x = tensor<?x?x8xf32>

transformer.model "m" max_positions 8 dtype f32

func.func private @once(%x: !x) -> !x {
  %0 = math.tanh %x : !x
  %1 = arith.subf %x, %0 : !x
  return %1 : !x
}

func.func private @times4(%x: !x) -> !x {
  %0 = func.call @once(%x) : (!x) -> !x
  %1 = func.call @once(%0) : (!x) -> !x
  %2 = func.call @once(%1) : (!x) -> !x
  %3 = func.call @once(%2) : (!x) -> !x
  return %3 : !x
}

func.func private @times16(%x: !x) -> !x {
  %0 = func.call @times4(%x) : (!x) -> !x
  %1 = func.call @times4(%0) : (!x) -> !x
  %2 = func.call @times4(%1) : (!x) -> !x
  %3 = func.call @times4(%2) : (!x) -> !x
  return %3 : !x
}

func.func private @times64(%x: !x) -> !x {
  %0 = func.call @times16(%x) : (!x) -> !x
  %1 = func.call @times16(%0) : (!x) -> !x
  %2 = func.call @times16(%1) : (!x) -> !x
  %3 = func.call @times16(%2) : (!x) -> !x
  return %3 : !x
}

func.func @forward(%ids: tensor<?x?xi32>) -> !x {
  %w = transformer.weight "w" : tensor<8x8xf32>
  %gain = transformer.weight "gain" : tensor<8xf32>
  %0 = transformer.embedding %ids, %w : tensor<?x?xi32>, tensor<8x8xf32>
  %1 = transformer.linear %0, %w : !x, tensor<8x8xf32>
  %2 = func.call @times64(%1) : (!x) -> !x
  %3 = transformer.rms_norm %2, %gain eps 0.1 : !x, tensor<8xf32>
  return %3 : !x
}
