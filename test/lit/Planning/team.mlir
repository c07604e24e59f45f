// RUN: tilewright-opt --plan-team %s 2>/dev/null | FileCheck %s --check-prefixes=CHECK,SM90
// RUN: tilewright-opt --plan-team --sm=80 %s | FileCheck %s --check-prefixes=CHECK,SM80

// CHECK-LABEL: @the_hint_is_followed
// CHECK-SAME: <warps = 4>
func.func @the_hint_is_followed() {
  %column = tile.range : tensor<2048xi32>
  return
}

// CHECK-LABEL: @no_warp_is_idle
// CHECK-SAME: <warps = 1>
func.func @no_warp_is_idle() {
  %column = tile.range : tensor<32xi32>
  return
}

// CHECK-LABEL: @a_long_row_does_not_spill
// SM90-SAME: blocks = 16
// SM80-SAME: <warps = 32>
func.func @a_long_row_does_not_spill() {
  %column = tile.range : tensor<131072xi32>
  return
}
