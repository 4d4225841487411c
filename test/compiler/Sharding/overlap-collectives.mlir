// RUN: llmc-opt %s -exec-overlap-collectives | FileCheck %s

#w = #exec.piece<tensor = "w", shape = [8, 8], rows = 8>

module attributes {transformer.mesh = "batch=2"} {
  // A reduction and its addition to the gradient run on stream 1, beside the work that follows.
  // CHECK-LABEL: exec.program @reduces
  // CHECK: exec.dispatch @work
  // CHECK: exec.record [[READY:[0-9]+]]{{$}}
  // CHECK-NEXT: exec.wait [[READY]] on 1
  // CHECK-NEXT: exec.dispatch @reduce_scatter{{.*}} on 1
  // CHECK: exec.dispatch @accumulate{{.*}} on 1
  // CHECK-NEXT: exec.record [[DONE:[0-9]+]] on 1
  // CHECK: exec.dispatch @work({{.*}}) over one{{$}}
  // CHECK-NEXT: exec.wait [[DONE]]{{$}}
  exec.program @reduces {
    %whole = exec.alloc one x 256
    exec.dispatch @work(%whole) over one
    %part = exec.alloc one x 128
    exec.dispatch @reduce_scatter(%whole, %part) over one
    %next = exec.alloc one x 256
    exec.dispatch @work(%next) over one
    %w = exec.weight tensor<8x8xf32> [#w] is trained {shards = 2 : i64}
    %gradient = exec.weight_state gradient of %w
    exec.dispatch @accumulate(%part, %gradient) over one
  }

  // Stream 0 touches this gradient too, so nothing moves.
  // CHECK-LABEL: exec.program @shares_the_gradient
  // CHECK-NOT: exec.record
  exec.program @shares_the_gradient {
    %whole = exec.alloc one x 256
    %part = exec.alloc one x 128
    exec.dispatch @reduce_scatter(%whole, %part) over one
    %w = exec.weight tensor<8x8xf32> [#w] is trained {shards = 2 : i64}
    %gradient = exec.weight_state gradient of %w
    exec.dispatch @accumulate(%part, %gradient) over one
    exec.dispatch @accumulate(%whole, %gradient) over tokens
  }

  // The second weight is on its way before the first is used.
  // CHECK-LABEL: exec.program @gathers
  // CHECK: exec.dispatch @gather({{.*}}, %[[FIRST:.*]]) over one on 2
  // CHECK-NEXT: exec.record [[HAS_FIRST:[0-9]+]] on 2
  // CHECK: exec.dispatch @gather({{.*}}, %[[SECOND:.*]]) over one on 2
  // CHECK-NEXT: exec.record [[HAS_SECOND:[0-9]+]] on 2
  // CHECK-NEXT: exec.wait [[HAS_FIRST]]{{$}}
  // CHECK-NEXT: exec.dispatch @work(%[[FIRST]])
  // CHECK-NEXT: exec.wait [[HAS_SECOND]]{{$}}
  // CHECK-NEXT: exec.dispatch @work(%[[SECOND]])
  exec.program @gathers {
    %w = exec.weight tensor<8x8xf32> [#w] {shards = 2 : i64}
    %first = exec.alloc one x 256
    exec.dispatch @gather(%w, %first) over one
    exec.dispatch @work(%first) over one
    %second = exec.alloc one x 256
    exec.dispatch @gather(%w, %second) over one
    exec.dispatch @work(%second) over one
  }

  func.func private @work(%x: tensor<8x8xf32>) attributes {exec.kind = "generated", exec.storage = [f32]} {
    return
  }
  func.func private @gather(%x: tensor<32xf32>) -> tensor<64xf32> attributes {exec.kind = "library", exec.storage = [f32, f32]} {
    %0 = transformer.collective all_gather %x axes 1 ranks 2 because "w" {gather_run = 32 : i64} : tensor<32xf32> to tensor<64xf32>
    return %0 : tensor<64xf32>
  }
  func.func private @reduce_scatter(%x: tensor<8x8xf32>) -> tensor<4x8xf32> attributes {exec.kind = "library", exec.storage = [f32, f32]} {
    %0 = transformer.collective reduce_scatter %x axes 1 ranks 2 because "w" {scatter_run = 32 : i64} : tensor<8x8xf32> to tensor<4x8xf32>
    return %0 : tensor<4x8xf32>
  }
  func.func private @accumulate(%x: tensor<4x8xf32>, %sum: !transformer.state) attributes {exec.kind = "library", exec.storage = [f32, f32]} {
    transformer.accumulate %x into %sum : tensor<4x8xf32>
    return
  }
}
