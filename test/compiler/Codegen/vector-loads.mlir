// LLVM's optimiser takes vector loads apart. They must be whole again in the PTX, and no wider than
// the tensor: seven elements are four, two and one.
// REQUIRES: cuda
// RUN: llmc compile %s --random-weights --arch sm_90 -o %t.llmc
// RUN: tr -cd '[:print:]\n' < %t.llmc | FileCheck %s

// CHECK: .entry {{.*}}linear
// CHECK-DAG: ld.global.v4.b32 {{.*}}, [[[ROW:%rd[0-9]+]]];
// CHECK-DAG: ld.global.v2.b32 {{.*}}, [[[ROW]]+16];
// CHECK-DAG: ld.global.b32 {{.*}}, [[[ROW]]+24];

transformer.model "m" max_positions 8 dtype f32

func.func @forward(%ids: tensor<?x?xi32>) -> tensor<?x?x1xf32> {
  %table = transformer.weight "table" : tensor<1x7xf32>
  %row = transformer.weight "row" : tensor<1x7xf32>
  %0 = transformer.embedding %ids, %table : tensor<?x?xi32>, tensor<1x7xf32>
  %1 = transformer.linear %0, %row : tensor<?x?x7xf32>, tensor<1x7xf32>
  return %1 : tensor<?x?x1xf32>
}
