// DEFINE: %{opt} = tilewright-opt %S/Inputs/gemm.mlir -o /dev/null
// DEFINE: %{plan} = %{opt} --choose-mapping --select-dots --specialize-warps --assign-layouts

// RUN: %{opt} --verify-prepared
// RUN: %{plan} --allocate-shared --verify-planned

// RUN: not %{opt} --select-dots --verify-prepared 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: expected no planning yet

// RUN: not %{opt} --choose-mapping --assign-layouts --verify-planned 2>&1 | FileCheck %s --check-prefix=UNIT
// UNIT: expected a unit to have been chosen

// RUN: not %{plan} --verify-planned 2>&1 | FileCheck %s --check-prefix=ROOM
// ROOM: expected room for {{.*}} bytes in shared memory
