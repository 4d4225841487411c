// RUN: llmc-opt %s -transformer-decompose-composites=keep-rope | FileCheck %s --check-prefix=GATE
// RUN: llmc-opt %s -transformer-decompose-composites=keep-bias-activation -transformer-fuse-elementwise | FileCheck %s --check-prefix=ROPE
// RUN: llmc-opt %s -transformer-decompose-composites -transformer-raise-rope -transformer-raise-activations | FileCheck %s --check-prefix=BACK

!x = tensor<?x?x2x8xf32>
!angles = tensor<?x?x3xf32>

// GATE: "swiglu", "", "apart", "its switch is off"
// GATE-LABEL: func.func @both
// GATE: transformer.rope
// GATE: transformer.activation silu %{{.*}} {transformer.unfused}
// GATE: arith.mulf %{{.*}} {transformer.unfused}

// Four products, two sums and two joins, each a kernel; then the gate.
// ROPE-LABEL: func.func @both
// ROPE-COUNT-9: transformer.fusion generated
// ROPE-NEXT: transformer.glu
// ROPE-NOT: transformer.fusion

// BACK-LABEL: func.func @both
// BACK-NEXT: transformer.rope %arg0, %arg1, %arg2 interleaved
// BACK-NEXT: transformer.glu silu
// BACK-NEXT: return
func.func @both(%x: !x, %cos: !angles, %sin: !angles) -> !x {
  %r = transformer.rope %x, %cos, %sin interleaved : !x, !angles
  %y = transformer.glu silu %r, %x : !x
  return %y : !x
}
