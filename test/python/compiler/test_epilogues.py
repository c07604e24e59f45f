"""What follows a GEMM's loop is prefetched, and is cut into strips where that changes nothing."""

import pytest
import torch
from schedules import remarks_of
from subject import DEVICE, tl, tw
from test_tensor_cores import pytestmark, unchecked  # noqa: F401

M, N, K = 200, 496, 128


@tw.jit
def gated(out, sums, a, b, gate, residual, M, N, K, FORM: tl.constexpr):
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 256
    m, n, k = row + tl.arange(0, 128), column + tl.arange(0, 256), tl.arange(0, 64)
    total = tl.zeros((128, 256), tl.float32)
    for start in range(0, K, 64):
        x = tl.load(a + m[:, None] * K + start + k[None, :], mask=m[:, None] < M, other=0)
        y = tl.load(b + (start + k[:, None]) * N + n[None, :], mask=n[None, :] < N, other=0)
        total = tl.dot(x, y, total)
    at, inside = m[:, None] * N + n[None, :], (m[:, None] < M) & (n[None, :] < N)
    if FORM == "block pointers":
        place = tl.make_block_ptr(gate, (M, N), (N, 1), (row, column), (128, 256), (1, 0))
        total *= tl.load(place, boundary_check=(0, 1), padding_option="zero")
    elif FORM == "descriptors":
        total *= tl.make_tensor_descriptor(gate, [M, N], [N, 1], [128, 256]).load([row, column])
    else:
        total *= tl.load(gate + at, mask=inside, other=0)
    if FORM == "mirrored":
        mirror = tl.minimum(column + 256, N) - 1 - tl.arange(0, 256)
        total += tl.load(residual + m[:, None] * N + mirror[None, :], mask=inside, other=0)
    else:
        total += tl.load(residual + at, mask=inside, other=0)
    if FORM == "centred":
        total -= tl.max(total, 1)[:, None]
    if FORM == "released":
        tl.atomic_add(sums + n, tl.sum(tl.where(inside, total, 0), 0), mask=n < N)
    else:
        tl.atomic_add(sums + n, tl.sum(tl.where(inside, total, 0), 0), mask=n < N, sem="relaxed")
    tl.store(out + at, total, mask=inside)


def remarks_after_check(form, in_place=False):
    def small(*shape):
        return torch.randint(-2, 3, shape, device=DEVICE).half()

    a, b, gate, residual = small(M, K), small(K, N), small(M, N), small(M, N)
    tiles = [x.flip(1) if form == "mirrored" else x for x in residual.split(256, 1)]
    expected = a.float() @ b.float() * gate + torch.cat(tiles, 1)
    if form == "centred":
        expected = torch.cat([x - x.amax(1, keepdim=True) for x in expected.split(256, 1)], 1)
    out, sums = residual if in_place else small(M, N), torch.zeros(N, device=DEVICE)
    kernel = gated[2, 2](out, sums, a, b, gate, residual, M, N, K, form, num_warps=8)
    assert torch.equal(out, expected.half()) and torch.equal(sums, expected.sum(0))
    return remarks_of(kernel)


@pytest.mark.parametrize("form", ["pointers", "block pointers", "descriptors", "mirrored"])
def test_a_heavy_epilogue_runs_in_strips(form):
    assert {"split-epilogue", "prefetch-under-dots"} <= set(remarks_after_check(form))


def test_a_store_waits_for_all_loads_of_its_memory():
    assert "split-epilogue" not in remarks_after_check("mirrored", in_place=True)


@pytest.mark.parametrize("form", ["centred", "released"])
def test_strips_need_independent_columns_and_unordered_writes(form):
    assert "split-epilogue" not in remarks_after_check(form)
