"""Reductions, scans and sorts, whose elements many threads hold."""

import pytest
import torch
from exact import blank, check, f64, tile, whole
from subject import tl, tw


@pytest.mark.parametrize("rows, cols, warps", [(16, 1, 4), (1, 16, 4), (2, 2, 8), (64, 4, 1)])
def test_reduce_thin_block(rows, cols, warps):
    """An element held by several threads at once is counted once."""

    @tw.jit
    def kernel(x, col_sum, row_max, R: tl.constexpr, C: tl.constexpr):
        v = tl.load(x + tile(R, C))
        tl.store(col_sum + tl.arange(0, C), tl.sum(v, 0))
        tl.store(row_max + tl.arange(0, R), tl.max(v, 1))

    x, col_sum, row_max = whole(rows, cols, low=-99, high=0), blank(cols), blank(rows)
    kernel[(1,)](x, col_sum, row_max, rows, cols, num_warps=warps)
    check(col_sum, f64(x).sum(0))
    check(row_max, f64(x).amax(1))


@pytest.mark.parametrize("warps", [1, 4])
def test_argmax_with_ties_and_padding(warps):
    """argmax picks the leftmost tie, also in a row of nothing but -inf."""

    @tw.jit
    def kernel(x, out, n):
        row, col = tl.arange(0, 4), tl.arange(0, 128)[None, :]
        v = tl.load(x + row[:, None] * n + col, mask=col < n, other=float("-inf"))
        tl.store(out + row, tl.argmax(v, 1))

    x, out = whole(4, 101, low=-20, high=-1), blank(4, dtype=torch.int32)
    x[1], x[2], x[3, 100] = -5, float("-inf"), 0
    kernel[(1,)](x, out, 101, num_warps=warps)
    check(out, f64(x).argmax(1))


def test_sum_of_narrow_integers_widens():
    """Sums of int8 and of booleans do not wrap in the narrow type."""

    @tw.jit
    def kernel(x, out):
        v = tl.load(x + tl.arange(0, 512))
        tl.store(out, tl.sum(v))
        tl.store(out + 1, tl.sum(v > 0))

    x, out = whole(512, low=-20, high=128, dtype=torch.int8), blank(2, dtype=torch.int32)
    kernel[(1,)](x, out)
    check(out, torch.stack([f64(x).sum(), f64(x > 0).sum()]))


def test_sort_then_gather():
    """Sorting rows with repeated values, then indexing them across warps."""

    @tw.jit
    def kernel(x, ranks, out):
        ordered = tl.sort(tl.load(x + tile(2, 128)), descending=True)
        tl.store(out + tile(2, 8), tl.gather(ordered, tl.load(ranks + tile(2, 8)), 1))

    x, out = whole(2, 128, low=-40, high=40), blank(2, 8)
    ranks = whole(2, 8, low=0, high=128, dtype=torch.int32)
    kernel[(1,)](x, ranks, out)
    check(out, f64(x).sort(1, descending=True).values.gather(1, ranks.cpu().long()))


@tw.jit
def compose(gain_a, bias_a, gain_b, bias_b):
    return gain_a * gain_b, bias_a * gain_b + bias_b


@pytest.mark.parametrize("n, reverse", [(8, False), (8, True), (256, False), (256, True)])
def test_scan_with_non_commutative_combiner(n, reverse):
    """A linear recurrence keeps its operand order, forwards and backwards."""

    @tw.jit
    def kernel(gain, bias, out, N: tl.constexpr, REVERSE: tl.constexpr):
        i = tl.arange(0, N)
        steps = (tl.load(gain + i), tl.load(bias + i))
        _, state = tl.associative_scan(steps, 0, compose, reverse=REVERSE)
        tl.store(out + i, state)

    gain, bias, out = whole(n, low=0, high=2) * 2 - 1, whole(n, low=1, high=9), blank(n)
    kernel[(1,)](gain, bias, out, n, reverse)
    gain, bias, want, state = f64(gain), f64(bias), torch.empty(n), 0
    for i in reversed(range(n)) if reverse else range(n):
        want[i] = state = state * gain[i] + bias[i]
    check(out, want)
