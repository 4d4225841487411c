// RUN: llmc-opt %s -transformer-fit-encodings=arch=x86-64-v3 | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: llmc-opt %s -transformer-fit-encodings=arch=sm_90 | FileCheck %s --check-prefixes=CHECK,CUDA

!x = tensor<?x?x64xf32>
!narrow = tensor<?x?x48xf32>

// CPU: transformer.weight "rows" as "int8.g64.f32" rounded "int8.g64.f32"
// CUDA: transformer.weight "rows" as "int8" :
// CHECK: transformer.weight "groups" as "int4.g32.f16" :
// CHECK: transformer.weight "ragged" as "int8" :
func.func @f(%x: !x) -> !x {
  %rows = transformer.weight "rows" as "int8" : tensor<64x64xf32>
  %groups = transformer.weight "groups" as "int4.g32.f16" : tensor<48x64xf32>
  %ragged = transformer.weight "ragged" as "int8" : tensor<64x48xf32>
  %0 = transformer.linear %x, %rows : !x, tensor<64x64xf32>
  %1 = transformer.linear %0, %groups : !x, tensor<48x64xf32>
  %2 = transformer.linear %1, %ragged : !narrow, tensor<64x48xf32>
  return %2 : !x
}
