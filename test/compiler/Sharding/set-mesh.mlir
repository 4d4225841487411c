// RUN: llmc-opt %s -transformer-set-mesh=mesh=batch=2,model=4 | FileCheck %s --check-prefix=MESH
// RUN: llmc-opt %s -transformer-set-mesh | FileCheck %s --check-prefix=ALONE
// RUN: not llmc-opt %s -transformer-set-mesh=mesh=model=0 2>&1 | FileCheck %s --check-prefix=BAD

// On a mesh, what the model says of its sharding stays.
// MESH: module attributes {transformer.mesh = "batch=2,model=4"}
// MESH: transformer.weight "w" sharded ["model", ""]
// MESH: transformer.shard

// On one rank it goes, and so does an earlier mesh.
// ALONE: module {
// ALONE: transformer.weight "w" : tensor<8x8xf32>
// ALONE-NEXT: %[[Y:.*]] = transformer.linear
// ALONE-NEXT: return %[[Y]]

// BAD: error: the mesh axis model has size '0'

!x = tensor<?x?x8xf32>
module attributes {transformer.mesh = "model=2"} {
  func.func @f(%x: !x) -> !x {
    %w = transformer.weight "w" sharded ["model", ""] : tensor<8x8xf32>
    %y = transformer.linear %x, %w : !x, tensor<8x8xf32>
    %z = transformer.shard %y ["model"] : !x
    return %z : !x
  }
}
