// RUN: tilewright-opt --split-input-file --verify-diagnostics %s

func.func @broadcast(%x: tensor<2x4xf32>) {
  // expected-error @+1 {{expected a source of shape [4, 4], found 'tensor<2x4xf32>'}}
  %y = tile.broadcast %x : tensor<2x4xf32> -> tensor<4x4xf32>
  return
}

// -----

func.func @reshape(%x: tensor<8xf32>) {
  // expected-error @+1 {{expected a result of 8 elements, found 'tensor<4x4xf32>'}}
  %y = tile.reshape %x : tensor<8xf32> -> tensor<4x4xf32>
  return
}

// -----

func.func @transpose(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{expected a permutation of 2 axes}}
  %y = tile.transpose %x [1, 1] : tensor<4x4xf32> -> tensor<4x4xf32>
  return
}

// -----

func.func @dot(%x: tensor<16xf32>) {
  // expected-error @+1 {{expected two axes or more, found 1}}
  %y = tile.dot %x, %x, %x : (tensor<16xf32>, tensor<16xf32>, tensor<16xf32>) -> tensor<16xf32>
  return
}

// -----

func.func @resize(%x: tensor<24xf32>) {
  // expected-error @+1 {{expected sizes that round up as the source's do, found 'tensor<16xf32>'}}
  %y = tile.resize %x : tensor<24xf32> -> tensor<16xf32>
  return
}

// -----

func.func @window(%p: !tile.ptr<f32>, %i: i32, %stride: i64) {
  // expected-error @+1 {{expected an extent, a stride and a start for each axis}}
  %at, %mask = tile.window %p extents [%i] strides [%stride] at [%i] {checked = array<i32>}
      : (!tile.ptr<f32>, i32, i64, i32) -> (tensor<4x4x!tile.ptr<f32>>, tensor<4x4xi1>)
  return
}
