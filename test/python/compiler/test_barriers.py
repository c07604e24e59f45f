"""Accesses to one tensor wait for each other only if they could meet."""

import pytest
import torch
from harness import DEVICE

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.usefixtures("unchecked")


@tw.jit
def store_twice(x, start, DISTANCE: tl.constexpr, STRIDE: tl.constexpr):
    at = start + tl.arange(0, 256) * STRIDE
    tl.store(x + at, 1)
    tl.store(x + (at + DISTANCE), 2)


@pytest.mark.parametrize(
    ("distance", "stride", "waits"),
    [
        (256, 1, False),
        (-256, 1, False),
        (255, 1, True),
        (-255, 1, True),
        (510, 2, True),
        (511, 2, False),
        (-255, -1, True),
    ],
)
def test_blocks_that_are_a_constant_apart(distance, stride, waits):
    x = torch.zeros(2048, dtype=torch.int32, device=DEVICE)
    expected, at = x.clone(), 700 + torch.arange(256, device=DEVICE) * stride
    expected[at], expected[at + distance] = 1, 2
    kernel = store_twice[(1,)](x, 700, distance, stride)
    assert torch.equal(x, expected)
    assert ("tile.barrier" in kernel.asm["planned"]) == waits


@tw.jit
def products_in_turn(out, a, b, places, count, M, N, stride, SCALE: tl.constexpr):
    i, k = tl.arange(0, 128), tl.arange(0, 64)
    for turn in range(count):
        total = tl.zeros((128, 128), tl.float32)
        for step in range(2):
            x = tl.load(a + (turn * 128 + i[:, None]) * 128 + step * 64 + k[None, :])
            total = tl.dot(x, tl.load(b + (step * 64 + k[:, None]) * 128 + i[None, :]), total)
        m = tl.load(places + 2 * turn) * SCALE + i[:, None]
        n = tl.load(places + 2 * turn + 1) * SCALE + i[None, :]
        tl.store(out + m * stride + n, total, mask=(m < M) & (n < N))


@pytest.mark.parametrize(
    ("scale", "stride", "places", "is_tiled"),
    [
        (128, 256, [(0, 0), (1, 1), (0, 0), (0, 1), (0, 1)], True),
        (128, 256, [(0, 0), (1, -1), (0, 1), (1, -1), (1, 1)], True),
        (64, 256, [(0, 0), (1, 0), (0, 1), (2, 2)], False),
        (128, 128, [(0, 0), (0, 1), (0, 0)], False),
    ],
    ids=["tiles", "before the rows", "halves of tiles", "rows that overlap"],
)
def test_the_last_store_of_a_loop_of_products_stays(scale, stride, places, is_tiled, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sm_90")
    a, b = (torch.randint(-3, 4, (n, 128), device=DEVICE).half() for n in (128 * len(places), 128))
    out = torch.zeros(2**17, device=DEVICE)
    expected, table = out.clone(), torch.tensor(places, dtype=torch.int32, device=DEVICE)
    for (m, n), product in zip(places, (a.float() @ b.float()).split(128)):
        expected.as_strided((128, 128), (stride, 1), scale * (m * stride + n)).copy_(product)
    kernel = products_in_turn[(1,)](
        out, a, b, table, len(places), 256, 256, stride, scale, num_warps=8
    )
    assert torch.equal(out, expected)
    assert ("tiled" in kernel.asm["planned"]) == is_tiled
