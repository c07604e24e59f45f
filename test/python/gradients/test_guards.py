"""A program that met a NaN without its guards runs again with them, and adds nothing twice."""

import pytest
import torch
from checking import check_launch, gradients, launching, randn
from harness import DEVICE

import tilewright as tw
import tilewright.language as tl
from tilewright.gradients import backward

ROWS, COLS = 6, 2048


@tw.jit
def kernel(out, x, w, BLOCK: tl.constexpr):
    for start in range(0, 2048, BLOCK):
        col = start + tl.arange(0, BLOCK)
        at = tl.program_id(0) * 2048 + col
        v = tl.load(x + at)
        y = tl.sqrt(v) * tl.sigmoid(v) * v * tl.load(w + col)
        tl.store(out + at, tl.where(v < 0, 0, y))


def reference(x, w):
    kept = torch.where(x < 0, 1, x)
    return torch.where(x < 0, 0, kept.sqrt() * kept.sigmoid() * kept * w)


@pytest.mark.parametrize("is_folded", [False, True])
@pytest.mark.parametrize("block", [1024, 2048])
@pytest.mark.parametrize("value", [1.0, -1.0, float("nan")])
def test_one_element(value, block, is_folded, monkeypatch):
    """What is dropped leaves no NaN, and a NaN that is kept is not lost."""
    monkeypatch.setattr(backward, "multiprocessors_for", lambda _: 1 if is_folded else 100)
    x, w = randn(ROWS, COLS).abs() + 0.1, randn(COLS)
    x[4, 1500] = value
    _, seed, found = gradients(launching(kernel, grid=(ROWS,), BLOCK=block), [x, w])
    expected = gradients(reference, [x, w], seed)[2]
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_a_nan_that_only_a_shared_gradient_meets():
    seed, x = torch.ones(ROWS, COLS, device=DEVICE), randn(ROWS, COLS).abs()
    x[2] = -1

    def by_weight(function):
        return gradients(lambda w: function(x, w), [torch.ones(COLS, device=DEVICE)], seed)[2]

    torch.testing.assert_close(
        by_weight(launching(kernel, grid=(ROWS,), BLOCK=COLS)), by_weight(reference)
    )


def test_tiny_programs_that_share_a_thread_block(monkeypatch):
    @tw.jit
    def tiny(out, x):
        at = tl.program_id(0) * 8 + tl.arange(0, 8)
        v = tl.load(x + at)
        tl.store(out + at, tl.where(v < 0, 0, tl.sqrt(v) * tl.sigmoid(v) * v * v))

    monkeypatch.setenv("TILEWRIGHT_CHECKED", "0")
    x = randn(4099, 8).abs() + 0.1
    x[0, 0] = x[2001, 3] = x[-1, -1] = -1
    plan = check_launch(tiny[(len(x),)], lambda x: reference(x, x), x)
    assert "programs share a thread block" in plan
