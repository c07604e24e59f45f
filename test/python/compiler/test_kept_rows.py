"""A row that several loops pass over stays in registers if it fits in one block."""

import pytest
import torch
from harness import DEVICE
from schedules import remarks_of

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.usefixtures("unchecked")


@tw.jit
def block_at(x, step, n, other, HOW: tl.constexpr, BLOCK: tl.constexpr):
    col = (step if HOW == "start" or HOW == "wide" else step * BLOCK) + tl.arange(0, BLOCK)
    return tl.load(x + col, mask=col < n, other=other), col


@tw.jit
def centred(out, x, n, HOW: tl.constexpr, BLOCK: tl.constexpr):
    x += tl.program_id(0) * n
    out += tl.program_id(0) * n
    STEP: tl.constexpr = BLOCK if HOW == "start" or HOW == "wide" else 1
    if HOW == "cdiv":
        stop = tl.cdiv(n, BLOCK)
    elif HOW == "rounded up":
        stop = (n + BLOCK - 1) // BLOCK
    else:
        stop = n.to(tl.int64) if HOW == "wide" else n
    total, least = 0, 1000
    for step in range(0, stop, STEP):
        total += tl.sum(block_at(x, step, n, 0, HOW, BLOCK)[0])
    for step in range(0, stop, STEP):
        least = tl.minimum(least, tl.min(block_at(x, step, n, 1000, HOW, BLOCK)[0]))
    for step in range(0, stop, STEP):
        v, col = block_at(x, step, n, 0, HOW, BLOCK)
        tl.store(out + col, v * total - least, mask=col < n)


@pytest.mark.parametrize("how", ["start", "wide", "cdiv", "rounded up"])
@pytest.mark.parametrize("block", [96, 512])
@pytest.mark.parametrize("beyond", [-37, 0, 1, 600])
def test_loops_over_a_row(how, block, beyond):
    x = torch.randint(1, 100, (3, block + beyond), dtype=torch.int32, device=DEVICE)
    out = torch.empty_like(x)
    kernel = centred[(3,)](out, x, x.shape[1], how, block)
    assert torch.equal(out, (x * x.sum(1, True) - x.amin(1, True)).int())
    assert ("kept-row" in remarks_of(kernel)) == (beyond <= 0)
    assert kernel.asm["tile"].count("tile.load") == (1 if beyond <= 0 else 3)


@tw.jit
def centred_by_while(out, x, n, HOW: tl.constexpr):
    STEP: tl.constexpr = 1 if HOW == "cdiv" else 64
    total, step = 0, 0
    while step < (tl.cdiv(n, 64) if HOW == "cdiv" else n):
        total += tl.sum(block_at(x, step, n, 0, HOW, 64)[0])
        step += STEP
    step = 0
    while (tl.cdiv(n, 64) if HOW == "cdiv" else n) > step:
        v, col = block_at(x, step, n, 0, HOW, 64)
        tl.store(out + col, v - total, mask=col < n)
        step += STEP
    tl.store(out + 100, step)


@pytest.mark.parametrize("how", ["start", "cdiv"])
@pytest.mark.parametrize("length", [0, 50, 64, 65])
def test_the_loops_may_be_written_with_while(how, length):
    x = torch.randint(1, 100, (100,), dtype=torch.int32, device=DEVICE)
    out = torch.zeros(101, dtype=torch.int32, device=DEVICE)
    kernel = centred_by_while[(1,)](out, x, length, how)
    assert torch.equal(out[:length], (x - x[:length].sum()).int()[:length])
    assert out[100] == tw.cdiv(length, 64) * (1 if how == "cdiv" else 64)
    assert ("kept-row" in remarks_of(kernel)) == (0 < length <= 64)
    assert length not in (50, 64) or kernel.asm["tile"].count("tile.load") == 1


@pytest.mark.parametrize("length", [0, -5])
def test_an_empty_row_runs_no_iteration(length):
    x, out = torch.ones(2, 64, dtype=torch.int32, device=DEVICE)
    assert "kept-row" not in remarks_of(centred[(1,)](out, x, length, "start", 64))
    assert (out == 1).all()


@tw.jit
def doubled_between(out, x, y, n, LAST: tl.constexpr):
    for start in range(0, n, 64):
        col = start + tl.arange(0, 64)
        tl.store(y + col, 2 * tl.load(x + col, mask=col < n), mask=col < n)
    for start in range(0, n, LAST):
        col = start + tl.arange(0, LAST)
        tl.store(out + col, tl.load(x + col, mask=col < n), mask=col < n)


@pytest.mark.parametrize("last", [16, 64])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_row_is_loaded_again_if_it_may_have_changed(in_place, last):
    x, out = torch.ones(50, device=DEVICE), torch.empty(50, device=DEVICE)
    kernel = doubled_between[(1,)](out, x, x if in_place else torch.empty_like(x), 50, last)
    assert (out == 1 + in_place).all()
    says_once = any("only once" in text for *_, text in kernel.remarks)
    assert says_once == (last == 64 and not in_place)


def test_a_length_that_is_not_specialised_keeps_its_loops():
    kernel = tw.jit(do_not_specialize=["n"])(doubled_between.fn)
    compiled = kernel.warmup(tl.float32, tl.float32, tl.float32, 50, 64, grid=(1,))
    assert "kept-row" not in remarks_of(compiled)
