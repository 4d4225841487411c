// RUN: llmc-opt %s -transformer-form-projections=arch=sm_90 | FileCheck %s
// RUN: llmc-opt %s -transformer-form-projections=merge=false | FileCheck %s --check-prefix=OFF

!x = tensor<?x?x8xf32>
!w = tensor<8x8xf32>

// CHECK: transformer.fusion_notes
// CHECK-SAME: "2 matmuls of one input run as one of 8 + 8 columns"
// CHECK-SAME: "a width of 7 is odd, and kernels take columns in pairs"
// CHECK-SAME: "its matrix is not a `transformer.weight` of the same function"
// CHECK-SAME: "this target's kernels do not take an inner size of 7"

// CHECK-LABEL: func.func @one_input
// CHECK: transformer.fusion projection {
// CHECK-NEXT: transformer.linear
// CHECK-NEXT: transformer.linear
// CHECK-NEXT: transformer.yield
// OFF-LABEL: func.func @one_input
// OFF-COUNT-2: transformer.fusion projection
// OFF: return
func.func @one_input(%x: !x) -> (!x, !x) {
  %wq = transformer.weight "q" : !w
  %q = transformer.linear %x, %wq : !x, !w
  %e = math.exp %q : !x
  %wk = transformer.weight "k" : !w
  %k = transformer.linear %x, %wk : !x, !w
  return %e, %k : !x, !x
}

// CHECK-LABEL: func.func @two_inputs
// CHECK-COUNT-2: transformer.fusion projection
// CHECK: return
func.func @two_inputs(%x: !x, %y: !x) -> (!x, !x) {
  %w = transformer.weight "w" : !w
  %q = transformer.linear %x, %w : !x, !w
  %k = transformer.linear %y, %w : !x, !w
  return %q, %k : !x, !x
}

// CHECK-LABEL: func.func @odd_width
// CHECK-COUNT-2: transformer.fusion projection
// CHECK: return
func.func @odd_width(%x: !x) -> (tensor<?x?x7xf32>, !x) {
  %wq = transformer.weight "q" : tensor<7x8xf32>
  %wk = transformer.weight "k" : !w
  %q = transformer.linear %x, %wq : !x, tensor<7x8xf32>
  %k = transformer.linear %x, %wk : !x, !w
  return %q, %k : tensor<?x?x7xf32>, !x
}

// CHECK-LABEL: func.func @general_road
// CHECK-NOT: transformer.fusion
// CHECK: return
func.func @general_road(%x: !x, %computed: tensor<7x8xf32>) -> !x {
  %w = transformer.weight "w" : tensor<8x7xf32>
  %y = transformer.linear %x, %computed : !x, tensor<7x8xf32>
  %z = transformer.linear %y, %w : tensor<?x?x7xf32>, tensor<8x7xf32>
  return %z : !x
}
