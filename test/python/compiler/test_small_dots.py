"""Kernels with several small dots among other work, as in linear attention."""

import kernels_serving as serving
import pytest
import torch
from subject import DEVICE, tl, tw
from test_tensor_cores import MULTIPROCESSORS, integers, pytestmark, unchecked  # noqa: F401


@tw.jit
def tile(ROWS: tl.constexpr):
    return tl.arange(0, ROWS)[:, None] * 64 + tl.arange(0, 64)


@tw.jit
def gated_product(out, a, b, gates, steps, ROWS: tl.constexpr, STARTS_EXACTLY: tl.constexpr):
    total = tl.zeros((ROWS, 64), tl.float32)
    if STARTS_EXACTLY:
        left, right = tl.load(a + tile(ROWS)).to(tl.float32), tl.load(b + tile(64)).to(tl.float32)
        total = tl.dot(left, right, input_precision="ieee")
    for step in range(steps):
        gated = tl.load(a + step * ROWS * 64 + tile(ROWS)) * tl.load(gates + step * 64 + tile(1))
        total += tl.dot(gated, tl.load(b + step * 64 * 64 + tile(64)))
    tl.store(out + tile(ROWS), total)


def run_gated_product(rows, starts_exactly=False):
    a, b, gates = integers(9, rows, 64), integers(9, 64, 64), integers(9, 1, 64)
    out = torch.empty(rows, 64, device=DEVICE)
    kernel = gated_product[(1,)](out, a, b, gates, 9, rows, starts_exactly)
    start = a[0].float() @ b[0].float() if starts_exactly else 0
    assert torch.equal(out, start + ((a * gates).float() @ b.float()).sum(0))
    return kernel


def test_slot_that_threads_load_from_is_fenced_before_its_release():
    ptx = run_gated_product(64).asm["ptx"]
    before_release = ptx.partition("ldmatrix")[2].partition("mbarrier.arrive")[0]
    assert "cp.async.bulk.tensor" in ptx and "fence.proxy.async" in before_release


def test_small_loop_that_also_loads_a_vector_gets_a_producer_only_in_a_small_grid():
    assert run_gated_product(16).metadata.threads == 256
    a, out = integers(9, 16, 64), torch.empty(16, 64, device=DEVICE)
    grid = (2 * MULTIPROCESSORS,)
    kernel = gated_product.warmup(out, a, a, a, 9, 16, False, grid=grid)
    assert kernel.metadata.threads == 128 and "ld.global" not in kernel.asm["ptx"]


def test_accumulator_keeps_the_layout_of_the_dot_in_the_loop():
    planned = run_gated_product(64, starts_exactly=True).asm["planned"]
    loop = planned.rpartition("scf.for")[2].partition("scf.yield")[0]
    conversions = [line for line in loop.splitlines() if "tile.convert" in line]
    assert "tile.mma" in loop and not [line for line in conversions if "64x64xf32" in line]


@tw.jit
def chain(out, x, COUNT: tl.constexpr):
    factor = result = tl.load(x + tile(64))
    for _ in tl.static_range(COUNT):
        result = tl.dot(result, factor).to(factor.dtype)
    tl.store(out + tile(64), result)


@pytest.mark.parametrize(("count", "threads"), [(1, 64), (4, 128)])
def test_many_dots_get_a_warpgroup(count, threads):
    shift = torch.eye(64, dtype=torch.float16, device=DEVICE).roll(1, 0)
    out = torch.empty_like(shift)
    assert chain[(1,)](out, shift, count, num_warps=2).metadata.threads == threads
    assert torch.equal(out, shift.roll(count, 0))


def test_the_padding_of_k_costs_no_instructions():
    @tw.jit
    def kernel(c, a, K: tl.constexpr):
        m = tl.arange(0, 64)[:, None]
        x = tl.load(a + m * K + tl.arange(0, K)[None, :])
        tl.store(c + m * 64 + tl.arange(0, 64)[None, :], tl.dot(x, x.T))

    compiled = kernel.warmup(tl.float32, tl.float16, 80, grid=(1,), target="sm_90")
    assert compiled.asm["ptx"].count("wgmma.mma_async") == 80 // 16


@pytest.mark.parametrize("target", ["sm_80", "sm_100"])
def test_a_chain_of_mma_sync_does_not_spill_its_computed_operands(target):
    pointers, sizes = [*[tl.bfloat16] * 4, tl.float32], (4096, 16, 0.1, 2**23, 2048, 128, 128)
    kernel = serving.linear_attention_kernel.warmup(
        *pointers, *sizes, CHUNK=64, BV=64, num_warps=4, grid=(2, 128), target=target
    )
    assert kernel.n_spills == 0
