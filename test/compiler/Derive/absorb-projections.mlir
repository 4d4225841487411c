// RUN: llmc-opt %s -transformer-absorb-projections | FileCheck %s

!latent = tensor<?x?x6xf32>
!both = tensor<?x?x2x7xf32>
!keys = tensor<?x?x2x4xf32>
!values = tensor<?x?x2x3xf32>

transformer.model "m" max_positions 64 dtype f32

// CHECK-LABEL: func.func @on_the_latent
// CHECK: %[[K:.*]] = transformer.weight "up" transposed rows 0 of 14 : tensor<2x6x4xf32>
// CHECK: %[[QUERY:.*]] = transformer.head_linear %{{.*}}, %[[K]]
// CHECK: %[[CACHED:.*]] = transformer.reshape %arg1 : tensor<?x?x6xf32> to tensor<?x?x1x6xf32>
// CHECK: transformer.attention %[[QUERY]], %[[CACHED]], %[[CACHED]] scale 0.5 {{.*}}model_width = 7
// CHECK: %[[V:.*]] = transformer.weight "up" rows 4 of 14 : tensor<2x3x6xf32>
// CHECK: transformer.head_linear %{{.*}}, %[[V]]
func.func @on_the_latent(%query: !keys, %latent: !latent) -> !values {
  %up = transformer.weight "up" : tensor<14x6xf32>
  %0 = transformer.linear %latent, %up : !latent, tensor<14x6xf32>
  %1 = transformer.reshape %0 : tensor<?x?x14xf32> to !both
  %key = transformer.slice %1 from 0 to 4 : !both
  %value = transformer.slice %1 from 4 to 7 : !both
  %2 = transformer.attention %query, %key, %value scale 0.5 : !keys, !keys, !values
  return %2 : !values
}

// CHECK-LABEL: func.func @no_smaller_than_the_keys
// CHECK-NOT: head_linear
func.func @no_smaller_than_the_keys(%query: !keys, %latent: tensor<?x?x8xf32>) -> !values {
  %up = transformer.weight "wide" : tensor<14x8xf32>
  %0 = transformer.linear %latent, %up : tensor<?x?x8xf32>, tensor<14x8xf32>
  %1 = transformer.reshape %0 : tensor<?x?x14xf32> to !both
  %key = transformer.slice %1 from 0 to 4 : !both
  %value = transformer.slice %1 from 4 to 7 : !both
  %2 = transformer.attention %query, %key, %value scale 0.5 : !keys, !keys, !values
  return %2 : !values
}
