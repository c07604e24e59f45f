// RUN: tilewright-opt --split-input-file --verify-diagnostics %s

func.func @convert(%x: tensor<32xf32>) {
  // expected-error @+1 {{expected a result with a layout}}
  %y = tile.convert %x : tensor<32xf32> -> tensor<32xf32>
  return
}

// -----

func.func @cycle(%x: tensor<32xi32>) {
  // expected-error @+1 {{expected powers of two, with seam < period <= the size of the last axis}}
  %y = tile.cycle %x {period = 64 : i32, seam = 8 : i32} : (tensor<32xi32>) -> tensor<32xi32>
  return
}

// -----

func.func @stage(%x: tensor<2xf32>) {
  // expected-error @+1 {{expected one shape and element type}}
  %y = tile.to_shared %x : (tensor<2xf32>) -> !tile.shared<tensor<2xf16>, [1]>
  return
}

// -----

func.func @wait(%x: tensor<2xf32>) {
  // expected-error @+1 {{expected results of the operands' types}}
  %y = tile.wait_dots %x {pending = 0 : i32} : (tensor<2xf32>) -> tensor<2xi32>
  return
}

// -----

func.func @ring() {
  // expected-error @+1 {{expected at least one slot}}
  %ring = tile.ring : !tile.ring<0, !tile.shared<tensor<2xf16>, [1]>>
  return
}

// -----

func.func @leg() {
  // expected-error @+1 {{expected to be directly in a specialize}}
  %from, %to, %is_first, %is_last = tile.segment
  return
}
