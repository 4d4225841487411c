// RUN: llmc compile %examples/parallel-block.mlir --train full --compile-to derive | FileCheck %s --check-prefix=FULL
// RUN: llmc compile %examples/parallel-block.mlir --train lora --lora-targets down --compile-to derive | FileCheck %s --check-prefix=LORA --implicit-check-not="is trained"
// RUN: llmc compile %examples/parallel-block.mlir --train full --recompute full --compile-to derive | FileCheck %s --check-prefix=AGAIN
// RUN: llmc compile %examples/parallel-block.mlir --train lora --lora-rank 3 --compile-to raise | FileCheck %s --check-prefix=DEFAULT
// RUN: not llmc compile %examples/parallel-block.mlir --train lora --lora-targets q_proj -o %t 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// RUN: not llmc compile llama-3.2-1b --train lora --lora-targets embed_tokens -o %t 2>&1 | FileCheck %s --check-prefix=TIED
// RUN: not llmc compile mixtral-8x7b --train lora --lora-targets w1 -o %t 2>&1 | FileCheck %s --check-prefix=EXPERTS
// RUN: not llmc compile %examples/parallel-block.mlir --train full --dtype f16 -o %t 2>&1 | FileCheck %s --check-prefix=F16

// Both layers share one forward and one backward function, and the logits never exist.
// FULL-LABEL: func.func @train()
// FULL: transformer.layer 0 @[[FORWARD:[a-z.]+]](
// FULL: transformer.layer 1 @[[FORWARD]](
// FULL-NOT: transformer.linear
// FULL: transformer.head_loss
// FULL: transformer.layer 1 @[[BACKWARD:[a-z.]+]](
// FULL: transformer.layer 0 @[[BACKWARD]](
// FULL: transformer.scatter_rows
// FULL-LABEL: func.func @update()
// FULL: transformer.square_sum
// FULL: transformer.layer 1 @square_sums()
// FULL: transformer.adamw
// FULL: transformer.layer 1 @updates()

// Only the factors get gradients. Nothing before layer 0's adapter needs one, so that layer has a
// backward function of its own, without attention.
// LORA: func.func private @block.training.backward(
// LORA-COUNT-2: transformer.outer_product
// LORA-NOT: transformer.outer_product
// LORA: transformer.attention_gradient
// LORA: func.func private @block.training.backward_{{[0-9]+}}(
// LORA-NOT: transformer.attention_gradient
// LORA-LABEL: func.func @train()
// LORA-NOT: transformer.scatter_rows

// AGAIN: func.func private @block.training.forward({{.*}}) -> tensor<?x?x64xf32>
// AGAIN: func.func private @block.training.backward(%{{[^,]*}}, %{{[^,]*}}, %{{[^,]*}}, %{{[^,]*}}) ->
// AGAIN: transformer.packed_attention {{.*}}transformer.recomputed

// DEFAULT: transformer.lora_targets = ["query", "value"]
// DEFAULT: "base_model.model.layers.{layer}.query.lora_A.weight" is adapter : tensor<3x64xf32>
// DEFAULT: "base_model.model.layers.{layer}.value.lora_B.weight" is adapter : tensor<16x3xf32>

// UNKNOWN: no matmul's weight matches the LoRA target 'q_proj'; --lora-targets can name down, head, key, output, query, up, value
// TIED: cannot adapt model.embed_tokens: it is tied to an embedding table
// EXPERTS: the experts' w1 alone: their gate and up matrices share a factor, so name both
// F16: --train takes --dtype bf16 or f32, not f16
