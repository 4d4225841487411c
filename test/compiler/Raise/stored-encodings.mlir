// RUN: llmc-opt %s -transformer-quantize-weights=type=int4 | llmc-opt | FileCheck %s

!x = tensor<?x?x96xf32>
!square = tensor<96x96xf32>

module attributes {transformer.stored_encodings = {
    kept = ["int6.g32.s16.f16"], scattered = ["int4.g32.f16", "scattered"],
    turned = ["int4.g32.f16", "transposed"]}} {
  // CHECK: transformer.weight "kept" as "int6.g32.s16.f16" : tensor
  // CHECK: %[[SORTED:.*]] = transformer.weight "scattered" as "int4.g32.f16" reads sorted
  // Its groups would run down the columns.
  // CHECK: transformer.weight "turned" : tensor
  // CHECK: transformer.weight "plain" as "int4.g96.s32.bf16.offsets" rounded "int4.g96.s32.bf16.offsets"
  // CHECK: transformer.weight "scattered" reads order
  // CHECK: %[[INPUT:.*]] = transformer.take
  // CHECK: transformer.linear %[[INPUT]], %[[SORTED]]
  func.func @f(%x: !x) -> (!x, tensor<?x?x64xf32>) {
    %kept = transformer.weight "kept" : !square
    %scattered = transformer.weight "scattered" : !square
    %turned = transformer.weight "turned" : !square
    %plain = transformer.weight "plain" : tensor<64x96xf32>
    %0 = transformer.linear %x, %kept : !x, !square
    %1 = transformer.linear %0, %scattered : !x, !square
    %2 = transformer.linear %1, %turned : !x, !square
    %3 = transformer.linear %2, %plain : !x, tensor<64x96xf32>
    return %2, %3 : !x, tensor<?x?x64xf32>
  }
}
