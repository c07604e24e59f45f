"""Atomics, and a program's view of its own stores."""

import pytest
import torch
from exact import blank, check, f64, given, tile, whole
from subject import DEVICE, tl, tw


@pytest.mark.parametrize("block, warps", [(2, 8), (256, 1)])
def test_atomic_add_with_repeated_addresses(block, warps):
    """Each unmasked lane adds once, even when threads outnumber the lanes."""

    @tw.jit
    def kernel(keys, values, out, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(out + tl.load(keys + i), tl.load(values + i), mask=i < n)

    keys, values = whole(256, low=0, high=5, dtype=torch.int64), whole(256, low=1, high=9)
    out = torch.zeros(5, device=DEVICE)
    kernel[(tw.cdiv(101, block),)](keys, values, out, 101, block, num_warps=warps)
    check(out, torch.zeros(5).double().index_add(0, keys.cpu()[:101], f64(values)[:101]))


def test_scalar_atomic_result_reaches_every_thread():
    """All warps of a program see the same ticket, and no ticket is issued twice."""

    @tw.jit
    def kernel(counter, out):
        ticket = tl.atomic_add(counter, 1)
        i = ticket * 512 + tl.arange(0, 512)
        tl.store(out + i, i)

    counter, out = given([0]), blank(24 * 512, dtype=torch.int32)
    kernel[(24,)](counter, out, num_warps=8)
    check(counter, torch.tensor([24]))
    check(out, torch.arange(24 * 512))


def test_read_back_after_barrier():
    """Loads see other threads' earlier stores and are not hoisted from the loop."""

    @tw.jit
    def kernel(x, steps):
        for _ in range(steps):
            v = tl.load(x + tl.trans(tile(32, 32)))
            tl.debug_barrier()
            tl.store(x + tile(32, 32), 2 * v + 1)
            tl.debug_barrier()

    x = whole(32, 32, high=99)
    want = 8 * f64(x).T + 7
    kernel[(1,)](x, 3)
    check(x, want)
