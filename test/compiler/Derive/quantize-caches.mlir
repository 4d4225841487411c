// RUN: llmc-opt %s -transformer-quantize-caches | FileCheck %s -DCODES=i8
// RUN: llmc-opt %s -transformer-quantize-caches=type=fp8 | FileCheck %s -DCODES=f8E4M3FN
// RUN: not llmc-opt %s -transformer-quantize-caches=type=int4 2>&1 | FileCheck %s --check-prefix=BAD

// BAD: cannot keep a cache in 'int4'; choose int8 or fp8

!heads = tensor<?x?x2x8xf32>
!indices = tensor<?x?xi32>

// CHECK-LABEL: func.func @each_head_gets_a_peak
// CHECK: %[[CACHE:.*]] = transformer.cache 0 width 16 window 32 codes [[CODES]] heads 2
// CHECK: %[[SIZES:.*]] = math.absf %arg0
// CHECK: %[[PEAKS:.*]] = transformer.reduce max %[[SIZES]]
// CHECK: transformer.cache_write %arg0 to %[[CACHE]] at %arg1 peaks(%[[PEAKS]] : tensor<?x?x2x1xf32>)
func.func @each_head_gets_a_peak(%keys: !heads, %at: !indices) {
  %cache = transformer.cache 0 width 16 window 32
  %written = transformer.cache_write %keys to %cache at %at : !heads, !indices
  return
}

// CHECK-LABEL: func.func @recurrent_state_stays_exact
// CHECK-NOT: codes
// CHECK-NOT: peaks
// CHECK: return
func.func @recurrent_state_stays_exact(%state: !heads, %at: !indices) {
  %cache = transformer.cache 0 width 16 per_sequence
  %written = transformer.cache_write %state to %cache at %at : !heads, !indices
  return
}
