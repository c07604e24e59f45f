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
