// RUN: llmc-opt %examples/parallel-block.mlir -llmc-input -transformer-derive-steps=max-batch=3 | FileCheck %s

// CHECK-LABEL: func.func private @block
// CHECK: %[[KEYS:.*]] = transformer.cache 0 width 16
// CHECK: %[[VALUES:.*]] = transformer.cache 1 width 16
// CHECK: %[[K:.*]] = transformer.cache_write %{{.*}} to %[[KEYS]]
// CHECK: %[[V:.*]] = transformer.cache_write %{{.*}} to %[[VALUES]]
// CHECK: transformer.paged_attention %{{.*}}, %[[K]], %[[V]] at {{.*}} kv_heads 1 scale 0.25

// The head sees only the tokens after which one is picked.
// CHECK-LABEL: func.func @prefill() {
// CHECK: transformer.feed_tokens %{{.*}} : tensor<?x?xi32>, tensor<3xi32>
// CHECK: %[[X:.*]] = transformer.layer 1 @block
// CHECK: %[[LAST:.*]] = transformer.gather_rows %[[X]]
// CHECK: transformer.rms_norm %[[LAST]]
// CHECK: transformer.sample {{.*}} : tensor<?x?x101xf32, "picks">

// CHECK-LABEL: func.func @decode() {
// CHECK-NOT: gather_rows
// CHECK: transformer.sample {{.*}} : tensor<?x?x101xf32>

// CHECK-LABEL: func.func @score() -> tensor<?x?xf32>
// CHECK-NOT: feed_tokens
// CHECK-NOT: gather_rows
// CHECK: transformer.logprob
// CHECK-NOT: @forward
