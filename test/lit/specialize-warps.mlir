// RUN: tilewright-opt --select-dots --specialize-warps %S/Inputs/gemm.mlir | FileCheck %s

// CHECK: tile.has_producer = 1
// CHECK-SAME: tile.is_persistent = 1
// CHECK-COUNT-2: tile.ring : !tile.ring<6,
// CHECK: tile.specialize producer
// CHECK: scf.for
// CHECK-COUNT-2: tile.put_box
// CHECK-NOT: tile.mma
// CHECK: consumer
// CHECK-NOT: tile.load
// CHECK-COUNT-2: tile.get
// CHECK: tile.mma
// CHECK-COUNT-2: tile.release

// Loads must not run ahead of a store that may change what they read.
// RUN: sed 's/tile.disjoint//' %S/Inputs/gemm.mlir | \
// RUN:   tilewright-opt --select-dots --specialize-warps 2>&1 | FileCheck %s --check-prefix=ALIASED

// ALIASED: remark: no TMA: the kernel may change what it reads
// ALIASED-NOT: tile.specialize

// Rows that end at the same place in every iteration keep their zeros. The other load has no end.
// RUN: sed 's/%%x = tile.load %%a_tile, %%all/%%inside = arith.cmpi slt, %%rows, %%strides : !offsets %%x = tile.load %%a_tile, %%inside/' \
// RUN:   %S/Inputs/gemm.mlir | tilewright-opt --select-dots --specialize-warps | \
// RUN:   FileCheck %s --check-prefix=EDGE

// EDGE: tile.put_box {{.*}}axis = 0 {{.*}} partMap = 1
// EDGE-NOT: partMap
