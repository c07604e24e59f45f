"""An extreme of `where(hit, index, none)` is found without comparing indices, if it is one."""

import pytest
import torch
from harness import DEVICE

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.usefixtures("unchecked")
ROWS, COLS = 8, 512


@tw.jit
def find(out, hits, FIRST: tl.constexpr, STEP: tl.constexpr, NONE: tl.constexpr):
    row, col = tl.arange(0, 8), tl.arange(0, 512)[None, :]
    marked = tl.where(tl.load(hits + row[:, None] * 512 + col) != 0, FIRST + col * STEP, NONE)
    tl.store(out + row, tl.min(marked, 1))
    tl.store(out + 8 + row, tl.max(marked, 1))


@pytest.mark.parametrize("none", [-1, 0, 100, 511, 512, 2**31 - 1])
@pytest.mark.parametrize(
    ("first", "step"), [(0, 1), (5, 3), (600, -1), (-200, 1), (2**31 - 300, 1), (0, 2**23 + 1)]
)
def test_the_first_and_the_last_hit(first, step, none):
    shares = torch.tensor([0, 0.002, 0.01, 0.1, 0.5, 0.9, 0.99, 1], device=DEVICE)
    hits = (torch.rand(ROWS, COLS, device=DEVICE) < shares[:, None]).int()
    out = hits.new_empty(2, ROWS)
    find[(1,)](out, hits, first, step, none)
    marked = torch.where(hits != 0, (first + torch.arange(COLS, device=DEVICE) * step).int(), none)
    assert torch.equal(out, torch.stack(marked.aminmax(dim=1)))


def test_an_argmax_compares_few_indices():
    @tw.jit
    def kernel(out, x):
        tl.store(out, tl.argmax(tl.load(x + tl.arange(0, 4096)), 0))

    x, out = torch.zeros(4096, device=DEVICE), torch.zeros(1, dtype=torch.int32, device=DEVICE)
    x[[1027, 1026, 3000]] = 1
    ptx = kernel[(1,)](out, x).asm["ptx"]
    assert out == 1026 and ptx.count("min.s32") + ptx.count("min.u32") < 16
