// RUN: llmc-opt %s -split-input-file -verify-diagnostics | llmc-opt -split-input-file | FileCheck %s

// CHECK-LABEL: exec.program @decode
exec.program @decode {
  // CHECK: exec.alloc tokens x 256 at 512
  %a = exec.alloc tokens x 256 at 512
  // CHECK: exec.alloc host one x 64
  %h = exec.alloc host one x 64
  // CHECK: exec.weight tensor<4x8xbf16> [#exec.piece<tensor = "w", shape = [4, 8], rows = 4, to_step = 2>]
  %w = exec.weight tensor<4x8xbf16> [#exec.piece<tensor = "w", shape = [4, 8], rows = 4, to_step = 2>]
  // CHECK: exec.cache 3 bytes 128
  %c = exec.cache 3 bytes 128
  // CHECK: exec.step_array block_table
  %s = exec.step_array block_table
  // CHECK: exec.dispatch @work(%{{.*}}) over sequences {scope = "head"}
  exec.dispatch @work(%a, %w, %c, %s) over sequences {scope = "head"}
  // CHECK: exec.record 0
  exec.record 0
  // CHECK: exec.wait 0 on 1
  exec.wait 0 on 1
  // CHECK: exec.copy 64 from %{{.*}} to %{{.*}} on 1
  exec.copy 64 from %a to %h on 1
  // CHECK: exec.dispatch host @task(%{{.*}}) over one on 1
  exec.dispatch host @task(%h) over one on 1
}

// -----

// CHECK: exec.offload training {chunk_bytes = 256 : i64, kept = array<i64: 256, 256, 64>,
exec.offload training {chunk_bytes = 256, kept = array<i64: 256, 256, 64>, pool_bytes = 1024,
                       seconds = 0.5, store_bytes = 4096}
exec.program @train {
  %w = exec.weight tensor<4x8xbf16> [#exec.piece<tensor = "w", shape = [4, 8], rows = 4>]
  // CHECK: exec.offloaded of %{{.*}} at 256
  exec.offloaded of %w at 256
  // CHECK: exec.store at 512
  %s = exec.store at 512
  // CHECK: exec.chunk 512 at 256
  %c = exec.chunk 512 at 256
  // CHECK: exec.view %{{.*}} from 256
  %v = exec.view %c from 256
  // CHECK: exec.copy 512 from %{{.*}} to %{{.*}} on 3 if later_pass
  exec.copy 512 from %s to %c on 3 if later_pass
  // CHECK: exec.clear 512 of %{{.*}} if first_pass
  exec.clear 512 of %c if first_pass
  // CHECK: exec.dispatch @task(%{{.*}}) over one on 6 if update_pending
  exec.dispatch @task(%v) over one on 6 if update_pending
}

// -----

exec.program @view_past_the_end {
  %c = exec.chunk 256 at 0
  // expected-error @+1 {{starts at byte 256 of 256}}
  %v = exec.view %c from 256
}

// -----

exec.program @view_of_the_store {
  %s = exec.store at 0
  // expected-error @+1 {{is not of a chunk}}
  %v = exec.view %s from 0
}

// -----

exec.program @early_wait {
  // expected-error @+1 {{waits for event 0, which nothing before it marks}}
  exec.wait 0 on 1
  exec.record 0
}

// -----

exec.program @second_mark {
  exec.record 0
  // expected-error @+1 {{marks event 0 a second time}}
  exec.record 0 on 1
}
