// RUN: llmc-opt %s -transformer-split-projections | FileCheck %s

!x = tensor<?x?x8xf32>
!both = tensor<?x?x16xf32>

// CHECK-LABEL: func.func @splits_weight_and_bias
// CHECK: %[[W0:.*]] = transformer.weight "w" transposed rows 0 of 16 : tensor<8x8xf32>
// CHECK: transformer.linear %arg0, %[[W0]]
// CHECK: transformer.weight "b" rows 0 of 16 : tensor<8xf32>
// CHECK: transformer.weight "w" transposed rows 8 of 16 : tensor<8x8xf32>
// CHECK: transformer.weight "b" rows 8 of 16 : tensor<8xf32>
// CHECK-NOT: transformer.slice
func.func @splits_weight_and_bias(%x: !x) -> (!x, !x) {
  %w = transformer.weight "w" transposed : tensor<16x8xf32>
  %b = transformer.weight "b" : tensor<16xf32>
  %0 = transformer.linear %x, %w : !x, tensor<16x8xf32>
  %1 = transformer.bias %0, %b : !both, tensor<16xf32>
  %q = transformer.slice %1 from 0 to 8 : !both
  %k = transformer.slice %1 from 8 to 16 : !both
  return %q, %k : !x, !x
}

// CHECK-LABEL: func.func @whole_matmul_is_needed
// CHECK: transformer.slice
func.func @whole_matmul_is_needed(%x: !x) -> (!x, !both) {
  %w = transformer.weight "w" : tensor<16x8xf32>
  %0 = transformer.linear %x, %w : !x, tensor<16x8xf32>
  %q = transformer.slice %0 from 0 to 8 : !both
  return %q, %0 : !x, !both
}

// CHECK-LABEL: func.func @slices_overlap
// CHECK-COUNT-2: transformer.slice
func.func @slices_overlap(%x: !x) -> (!x, !x) {
  %w = transformer.weight "w" : tensor<16x8xf32>
  %0 = transformer.linear %x, %w : !x, tensor<16x8xf32>
  %q = transformer.slice %0 from 0 to 8 : !both
  %k = transformer.slice %0 from 4 to 12 : !both
  return %q, %k : !x, !x
}

// CHECK-LABEL: func.func @splits_a_convolution_too
// CHECK-DAG: transformer.weight "filter" rows 0 of 16 : tensor<8x4xf32>
// CHECK-DAG: transformer.weight "filter" rows 8 of 16 : tensor<8x4xf32>
// CHECK-DAG: transformer.weight "w" rows 8 of 16 : tensor<8x8xf32>
// CHECK-NOT: transformer.slice
func.func @splits_a_convolution_too(%x: !x) -> (!x, !x) {
  %w = transformer.weight "w" : tensor<16x8xf32>
  %filter = transformer.weight "filter" : tensor<16x4xf32>
  %0 = transformer.linear %x, %w : !x, tensor<16x8xf32>
  %1 = transformer.causal_conv %0, %filter : !both, tensor<16x4xf32>
  %2 = transformer.activation silu %1 : !both
  %q = transformer.slice %2 from 0 to 8 : !both
  %k = transformer.slice %2 from 8 to 16 : !both
  return %q, %k : !x, !x
}
