// RUN: llmc-opt %s -llmc-input -transformer-set-mesh=mesh=stage=2 -transformer-assign-stages | FileCheck %s --check-prefix=EVEN
// RUN: llmc compile %s --target cpu --mesh batch=2,stage=2 --train full --compile-to derive | llmc-opt -transformer-propagate-shardings -transformer-partition -transformer-defer-reductions | FileCheck %s --check-prefix=ONCE --implicit-check-not=all_reduce
// RUN: llmc compile %s --target cpu --mesh stage=3 --train full --compile-to schedule | llmc-opt -exec-assign-buckets="max-batch=1 max-seq-len=8" -exec-cut-stages | FileCheck %s

// The head is the work of two layers.
// EVEN: transformer.first_layers = array<i64: 0, 3>

// ONCE: weight_state gradient {{.*}}transformer.partial_axes = 1

// A stage's input is saved where it arrives, since the backward pass needs it.
// CHECK-LABEL: exec.program @train.1
// CHECK:       %[[INPUT:.*]] = exec.saved at 0
// CHECK:       exec.receive %[[INPUT]], tokens x 32
// CHECK:       exec.send
// CHECK-LABEL: exec.program @backward.2
// CHECK-NOT:   exec.receive
// CHECK:       exec.dispatch @head_loss
// CHECK-LABEL: exec.program @backward.0
// CHECK:       exec.receive
// CHECK-NOT:   exec.send

// The middle stage has no table, and adds zeros to its gradient.
// CHECK-LABEL: exec.program @update.1
// CHECK-NEXT:  %[[ZEROS:.*]] = exec.alloc one x 512
// CHECK-NEXT:  exec.clear 512 of %[[ZEROS]]
// CHECK-NEXT:  exec.dispatch @sum_gradient(%[[ZEROS]], %[[ZEROS]])
// CHECK-NOT:   "table"
// CHECK-LABEL: exec.program @update.2

!x = tensor<?x?x8xf32>

transformer.model "m" max_positions 8 dtype f32

func.func private @block(%x: !x) -> !x {
  %w = transformer.weight "layers.{layer}.w" : tensor<8x8xf32>
  %0 = transformer.linear %x, %w : !x, tensor<8x8xf32>
  return %0 : !x
}

func.func @forward(%ids: tensor<?x?xi32>) -> tensor<?x?x16xf32> {
  %table = transformer.weight "table" : tensor<16x8xf32>
  %0 = transformer.embedding %ids, %table : tensor<?x?xi32>, tensor<16x8xf32>
  %1 = transformer.layer 0 @block(%0) : (!x) -> !x
  %2 = transformer.layer 1 @block(%1) : (!x) -> !x
  %3 = transformer.layer 2 @block(%2) : (!x) -> !x
  %4 = transformer.layer 3 @block(%3) : (!x) -> !x
  %logits = transformer.linear %4, %table : !x, tensor<16x8xf32>
  return %logits : tensor<?x?x16xf32>
}
