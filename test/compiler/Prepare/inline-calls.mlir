// RUN: llmc-opt %s -transformer-inline-calls -split-input-file -verify-diagnostics | FileCheck %s

!x = tensor<?x?x8xf32>

// CHECK-NOT: @square
func.func @square(%x: !x) -> !x {
  %y = arith.mulf %x, %x : !x
  return %y : !x
}

// CHECK-NOT: @retired
func.func @retired_block(%x: !x) -> !x {
  return %x : !x
}
func.func @retired(%x: !x) -> !x {
  %y = transformer.layer 0 @retired_block(%x) : (!x) -> !x
  return %y : !x
}

// CHECK-LABEL: func.func private @block
// CHECK-NEXT: arith.mulf %arg0, %arg0 {scope = "mlp"}
func.func @block(%x: !x) -> !x {
  %y = func.call @square(%x) {scope = "mlp"} : (!x) -> !x
  return %y : !x
}

// CHECK-LABEL: func.func @forward
// CHECK-NEXT: transformer.layer 0 @block
func.func @forward(%x: !x) -> !x {
  %unused = func.call @square(%x) : (!x) -> !x
  %y = transformer.layer 0 @block(%x) : (!x) -> !x
  return %y : !x
}

// -----

func.func @forward() {
  // expected-error @+1 {{calls @forward recursively}}
  func.call @forward() : () -> ()
  return
}

// -----

// expected-error @+1 {{needs a body of one block}}
func.func private @declared()
