// DEFINE: %{turns} = tilewright-opt --select-dots --specialize-warps --take-turns
// DEFINE: %{taller} = sed 's/tile.disjoint/tile.disjoint, tile.warps = 8/' %S/Inputs/gemm.mlir
// DEFINE: %{work} = sed 's/scf.yield %%next/%%worked = math.exp2 %%next : !single scf.yield %%worked/'

// RUN: %{taller} | %{work} | %{turns} --one-wave | FileCheck %s

// CHECK: tile.mma {{.*}} passesTurn, takesTurn

// A dot that only accumulates leaves nothing to overlap with.
// RUN: %{taller} | %{turns} | FileCheck %s --check-prefix=PLAIN

// PLAIN: tile.has_producer = 1{{.*}}tile.resident_blocks = 1
// PLAIN-NOT: Turn

// With programs to spare, another thread block fills the gaps.
// RUN: %{taller} | %{work} | %{turns} | FileCheck %s --check-prefix=CROWDED

// CROWDED: tile.is_persistent = 0{{.*}}tile.resident_blocks = 2
// CROWDED-NOT: Turn
