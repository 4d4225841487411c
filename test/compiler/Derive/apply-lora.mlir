// RUN: llmc-opt %s -transformer-copy-for-training -transformer-apply-lora='rank=2 targets=up' | FileCheck %s
// RUN: llmc-opt %s -transformer-copy-for-training -transformer-apply-lora=targets=all-linear | FileCheck %s --check-prefix=ALL
// RUN: not llmc-opt %s -transformer-copy-for-training -transformer-apply-lora=targets=gate 2>&1 | FileCheck %s --check-prefix=NONE
// RUN: llmc-opt %s -transformer-apply-lora='rank=2 slots=2 targets=up' | FileCheck %s --check-prefix=SLOTS

// Only the copy for training gets the branch, W x + B (scale A x), under PEFT's names.
// CHECK: transformer.lora_targets = ["up"]
// CHECK-LABEL: func.func @forward
// CHECK-NOT: lora
// CHECK-LABEL: func.func @train
// CHECK: %[[X:.*]] = transformer.embedding
// CHECK: %[[BASE:.*]] = transformer.linear %[[X]]
// CHECK: %[[A:.*]] = transformer.weight "base_model.model.mlp.up.lora_A.weight" is adapter : tensor<2x8xf32>
// CHECK: %[[LOW:.*]] = transformer.linear %[[X]], %[[A]]
// CHECK: transformer.step_array lora_scale
// CHECK: %[[SCALED:.*]] = arith.mulf %[[LOW]]
// CHECK: %[[B:.*]] = transformer.weight "base_model.model.mlp.up.lora_B.weight" is adapter : tensor<16x2xf32>
// CHECK: %[[BRANCH:.*]] = transformer.linear %[[SCALED]], %[[B]]
// CHECK: %[[SUM:.*]] = arith.addf %[[BASE]], %[[BRANCH]]
// CHECK-NEXT: transformer.linear %[[SUM]]
// CHECK-NOT: lora

// The head is left out.
// ALL: transformer.lora_targets = ["down", "up"]

// In serving, each token picks its factors from a stack.
// SLOTS-LABEL: func.func @forward
// SLOTS-DAG: transformer.step_array adapters
// SLOTS-DAG: "llmc.slot.{expert}.A.mlp.up" : tensor<3x8x8xf32>
// SLOTS: %[[LOW:.*]] = transformer.expert_linear
// SLOTS: transformer.expert_linear %[[LOW]]
// SLOTS: arith.addf

// NONE: matches the LoRA target 'gate'; --lora-targets can name down, up

!x = tensor<?x?x8xf32>
transformer.model "m" max_positions 8 dtype f32
func.func @forward(%ids: tensor<?x?xi32>) -> !x {
  %table = transformer.weight "table.weight" : tensor<8x8xf32>
  %up = transformer.weight "mlp.up.weight" : tensor<16x8xf32>
  %down = transformer.weight "mlp.down.weight" : tensor<8x16xf32>
  %0 = transformer.embedding %ids, %table : tensor<?x?xi32>, tensor<8x8xf32>
  %1 = transformer.linear %0, %up : !x, tensor<16x8xf32>
  %2 = transformer.linear %1, %down : tensor<?x?x16xf32>, tensor<8x16xf32>
  %3 = transformer.linear %2, %table : !x, tensor<8x8xf32>
  return %3 : !x
}
