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
