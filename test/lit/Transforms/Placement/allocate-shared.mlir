// RUN: tilewright-opt --allocate-shared %s | FileCheck %s

#layout = #tile.layout<registers = 3, lanes = [4, 8, 16, 32, 64], warps = [128, 256], blocks = []>
!block = tensor<512xf32, #layout>
!shared = !tile.shared<tensor<512xf32>, [1, 2, 4, 8, 16, 32, 64, 128, 256]>

// CHECK-LABEL: @memory_is_reused_after_its_last_read
// CHECK-SAME: shared_bytes = 4096
// CHECK: tile.to_shared {{.*}}tile.offset = 0
// CHECK: tile.to_shared {{.*}}tile.offset = 2048
// CHECK: tile.to_shared {{.*}}tile.offset = 0
func.func @memory_is_reused_after_its_last_read(%x: !block) {
  %a = tile.to_shared %x : (!block) -> !shared
  %b = tile.to_shared %x : (!block) -> !shared
  %0 = tile.from_shared %a : (!shared) -> !block
  %c = tile.to_shared %x : (!block) -> !shared
  %1 = tile.from_shared %b : (!shared) -> !block
  %2 = tile.from_shared %c : (!shared) -> !block
  return
}
