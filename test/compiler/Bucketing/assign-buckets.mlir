// RUN: llmc-opt %s -exec-assign-buckets="max-batch=20 max-seq-len=2176 bucket-size=256 prefill-chunk=600" | FileCheck %s
// RUN: llmc-opt %s -exec-assign-buckets="max-batch=1 max-seq-len=5 bucket-size=0" | FileCheck %s --check-prefix=ONE
// RUN: llmc-opt %s -exec-assign-buckets="max-seq-len=90 context-buckets=7,31,90" | FileCheck %s --check-prefix=GIVEN

// CHECK-LABEL: @decode
// CHECK-SAME: context_buckets = array<i64: 256, 512, 768, 1024, 1280, 1536, 1792, 2048, 2176>
// CHECK-SAME: sequence_buckets = array<i64: 1, 2, 4, 8, 16, 20>
// ONE: @decode {{.*}}context_buckets = array<i64: 5>, sequence_buckets = array<i64: 1>
// GIVEN: @decode {{.*}}context_buckets = array<i64: 7, 31, 90>
exec.program @decode {
  exec.record 0
}

// A prompt of 300 is padded to 320, not 512.
// CHECK-LABEL: @prefill
// CHECK-SAME: token_buckets = array<i64: 2, 4, 8, 16, 32, 64, 128, 192, 256, 320, 384, 448, 512, 576, 600>
// ONE: @prefill {{.*}}token_buckets = array<i64: 2, 4, 5>
exec.program @prefill {
  exec.record 0
}

// CHECK-LABEL: @score
// CHECK-SAME: 448, 512>
exec.program @score {
  exec.record 0
}
