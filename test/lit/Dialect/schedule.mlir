// RUN: tilewright-opt --split-input-file --verify-diagnostics %s | FileCheck %s

// CHECK: #launch = #tile.launch<
// CHECK-NEXT: tensor_map(arg(0), bfloat, 2, [arg(1), max(arg(2), 1)], [mul(arg(1), 2)], [64, 128], 128),
// CHECK-NEXT: condition(div(grid(1), multiprocessors), -9223372036854775808, 7, 16),
// CHECK-NEXT: workspace(add(arg(1), -2047))>
// CHECK: #tile.schedule<warps = 8, producer, occupancy = 2, persistent, stream_k>
func.func @both_survive_printing() attributes {
    tile.schedule = #tile.schedule<stream_k, persistent, producer, warps = 8, occupancy = 2, blocks = 1>,
    tile.launch = #tile.launch<
      workspace(add(arg(1), -2047)),
      condition(div(grid(1), multiprocessors), -9223372036854775808, 7, 16),
      tensor_map(arg(0), bfloat, 2, [arg(1), max(arg(2), 1)], [mul(arg(1), 2)], [64, 128], 128)>} {
  return
}

// -----

// expected-error @+1 {{expected a field of a schedule}}
func.func @a_misspelt_field() attributes {tile.schedule = #tile.schedule<wraps = 8>} {
  return
}

// -----

// expected-error @+1 {{expected an operator, found mod}}
func.func @no_such_operator() attributes {tile.launch = #tile.launch<workspace(mod(4, 2))>} {
  return
}
