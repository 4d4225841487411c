// DEFINE: %{place} = llmc-opt %s -llmc-input -llmc-raise -transformer-derive-steps -llmc-fuse \
// DEFINE:   -exec-schedule -exec-assign-buckets
// RUN: %{place} -exec-place=policy=cpu | FileCheck %s
// RUN: %{place} '-exec-place=policy=const budget=16384' | FileCheck %s --check-prefix=FITS
// RUN: %{place} '-exec-place=policy=const budget=12288' | FileCheck %s --check-prefix=KEEPS
// RUN: not %{place} '-exec-place=policy=const budget=4095' 2>&1 | FileCheck %s --check-prefix=LEAST
// RUN: not %{place} '-exec-place=budget=5000 beside-serving=1024' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=BESIDE

// DEFINE: %{train} = llmc-opt %s -llmc-input -transformer-copy-for-training=all-weights \
// DEFINE:   -transformer-derive-training -transformer-derive-steps -llmc-fuse -exec-schedule \
// DEFINE:   -exec-assign-buckets
// RUN: %{train} '-exec-place=policy=cpu arch=sm_90 update=host' \
// RUN:   | FileCheck %s --check-prefixes=TRAIN,HOST
// RUN: %{train} -exec-place=policy=cpu | FileCheck %s --check-prefixes=TRAIN,STREAMED
// RUN: not %{train} '-exec-place=policy=cpu update=host' 2>&1 | FileCheck %s --check-prefix=FILE

!ids = tensor<?x?xi32>
!x = tensor<?x?x32xf32>
!w = tensor<32x32xf32>

transformer.model "m" max_positions 8 dtype f32

// Four weights of 4,096 bytes.
func.func @forward(%tokens: !ids) -> !x {
  %table = transformer.weight "table" : !w
  %a = transformer.weight "a" : !w
  %b = transformer.weight "b" : !w
  %head = transformer.weight "head" : !w
  %0 = transformer.embedding %tokens, %table : !ids, !w
  %1 = transformer.linear %0, %a : !x, !w
  %2 = transformer.linear %1, %b : !x, !w
  %3 = transformer.linear %2, %head : !x, !w
  return %3 : !x
}

// The pool holds two weights. The second load waits for nothing, and the third for the first's user.
// CHECK: exec.offload {{.*}}pool_bytes = 8192{{.*}}store_bytes = 16384
// CHECK-LABEL: exec.program @decode
// CHECK-COUNT-4: exec.offloaded of
// CHECK: %[[TABLE:.+]] = exec.chunk 4096 at 0
// CHECK-NEXT: exec.copy 4096 from %{{.+}} to %[[TABLE]] on 3
// CHECK-NEXT: exec.record [[LOADED:[0-9]+]] on 3
// CHECK-NEXT: exec.wait [[LOADED]]{{$}}
// CHECK-NEXT: exec.dispatch @feed_tokens_embedding{{.*}}%[[TABLE]]
// CHECK: exec.record [[USED:[0-9]+]]{{$}}
// CHECK-NOT: exec.wait {{.*}} on 3
// CHECK: exec.chunk 4096 at 4096
// CHECK: exec.dispatch @linear
// CHECK: exec.wait [[USED]] on 3
// CHECK-NEXT: exec.store at 8192
// CHECK-NEXT: exec.chunk 4096 at 0
// CHECK-NOT: on 4

// FITS-NOT: exec.offload
// FITS-NOT: exec.copy

// KEEPS: exec.offload {{.*}}pool_bytes = 8192{{.*}}store_bytes = 12288

// LEAST: error: --device-memory is 4.00 KiB, but the least that works with --placement const is 4096B
// BESIDE: is 5120B (5.00 KiB), of which 1.00 KiB is for activations and one sequence's cache
// FILE: error: --offloaded-update host needs a GPU

// TRAIN: exec.offload training
// TRAIN-LABEL: exec.program @train
// HOST: exec.dispatch host @host_adamw({{.*}}) over one on 5 if update_pending
// STREAMED: exec.dispatch @streamed_adamw({{.*}}) over one on 6 if update_pending
// STREAMED: exec.copy {{.*}} on 4 if update_pending
// TRAIN: exec.dispatch @embedding
// A gradient is read in only if an earlier pass has added to it, and leaves with its squares summed.
// TRAIN: exec.copy 4096 from %{{.+}} to %[[GRADIENT:.+]] on 3 if later_pass
// TRAIN: exec.clear 4096 of %[[GRADIENT]] if first_pass
// TRAIN: exec.copy 4096 from %[[GRADIENT]] to %{{.+}} on 4{{$}}
// TRAIN: exec.dispatch @square_sum(%[[GRADIENT]],
// TRAIN-LABEL: exec.program @update
// TRAIN-NOT: exec.dispatch
// TRAIN-LABEL: exec.program @settle
// TRAIN: _adamw({{.*}}) over one on {{[56]}} {scope
