// RUN: tilewright-opt --pack-neighbours %s | FileCheck %s

!bytes = tensor<16x8xi8>
!pointers = tensor<16x8x!tile.ptr<i8>>

// CHECK-LABEL: @neighbours_in_memory
// CHECK: tile.inline_asm {{.*}} neighbours = array<i32: 8, 16>
func.func @neighbours_in_memory(%p: !tile.ptr<i8> {tile.divisor = 16}) -> !bytes {
  %all = arith.constant dense<true> : tensor<16x8xi1>
  %zero = arith.constant dense<0> : !bytes
  %flat = tile.range : tensor<128xi32>
  %rows = tile.reshape %flat : tensor<128xi32> -> tensor<8x16xi32>
  %columns = tile.transpose %rows [1, 0] : tensor<8x16xi32> -> tensor<16x8xi32>
  %start = tile.splat %p : !tile.ptr<i8> -> !pointers
  %at = tile.addptr %start, %columns : !pointers, tensor<16x8xi32>
  %x = tile.load %at, %all, %zero : !pointers
  %y = tile.inline_asm %x {text = "not.b32 $0, $1;", constraints = "=r,r", pack = 4 : i32, pure}
      : (!bytes) -> !bytes
  return %y : !bytes
}

// CHECK-LABEL: @the_last_axis_otherwise
// CHECK: tile.inline_asm {{.*}} neighbours = array<i32: 1, 2>
func.func @the_last_axis_otherwise(%x: !bytes) -> !bytes {
  %y = tile.inline_asm %x {text = "not.b32 $0, $1;", constraints = "=r,r", pack = 4 : i32, pure}
      : (!bytes) -> !bytes
  return %y : !bytes
}
