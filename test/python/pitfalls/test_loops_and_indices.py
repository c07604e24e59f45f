"""Loops, early returns, and index arithmetic at its edges."""

import pytest
import torch
from exact import UNWRITTEN, blank, check, f64, given, increment, whole
from subject import DEVICE, tl, tw


def test_loop_counting_down():
    """A negative step with run-time bounds, including empty ranges."""

    @tw.jit
    def kernel(bounds, out):
        p, digits = tl.program_id(0), 0
        for i in range(tl.load(bounds + 2 * p), tl.load(bounds + 2 * p + 1), -3):
            digits = digits * 10 + i
        tl.store(out + p, digits)

    bounds, out = given([[9, 0], [9, -1], [2, -8], [4, 4], [1, 7]]), blank(5, dtype=torch.int32)
    kernel[(5,)](bounds, out)
    visited = [range(start, stop, -3) for start, stop in bounds.tolist()]
    check(out, torch.tensor([sum(i * 10**p for p, i in enumerate(r[::-1])) for r in visited]))


@tw.jit
def negate_if_odd(v, n):
    if n % 2 == 0:
        return v
    return -v


def test_early_returns():
    """A program leaves before a loop and a reduction; a helper returns from a branch."""

    @tw.jit
    def kernel(x, lengths, out):
        p = tl.program_id(0)
        length = tl.load(lengths + p)
        if length < 0:
            return
        acc = tl.zeros((256,), tl.float32)
        for step in range(length):
            acc += tl.load(x + step * 256 + tl.arange(0, 256))
        tl.store(out + p, tl.sum(negate_if_odd(acc, length)))

    x, out = whole(4, 256, high=9), blank(4)
    kernel[(4,)](x, given([3, -1, 0, 4]), out)
    check(out, torch.tensor([-f64(x)[:3].sum(), UNWRITTEN, 0, f64(x).sum()]))


def test_division_of_a_range_that_crosses_zero():
    """// and % truncate towards zero, so negative runs are not grouped like others."""

    @tw.jit
    def kernel(x, quotient, picked):
        i = tl.arange(0, 1024)
        tl.store(quotient + i, (i - 512) // 8)
        tl.store(picked + i, tl.load(x + 16 + (i - 512) % 16))

    x, quotient, picked = whole(32, high=999), blank(1024, dtype=torch.int32), blank(1024)
    kernel[(1,)](x, quotient, picked)
    centred = torch.arange(1024) - 512
    check(quotient, centred.div(8, rounding_mode="trunc"))
    check(picked, f64(x)[16 + centred.fmod(16)])


def test_one_kernel_across_alignments_and_sizes():
    """Code specialised for aligned views and round sizes is not reused for others."""
    x = whole(1100, high=99, dtype=torch.half)
    for offset, n in [(0, 1024), (1, 1024), (0, 1), (0, 1021), (3, 17), (0, 0)]:
        out = blank(1100, dtype=torch.half)
        want = f64(out)
        want[offset : offset + n] = f64(x)[offset : offset + n] + 1
        increment[(tw.cdiv(n, 1024),)](x[offset:], out[offset:], n, BLOCK=1024)
        check(out, want)


def test_integer_arguments_around_the_int32_limit():
    """Scalar arguments and their widened products keep all 64 bits."""

    @tw.jit
    def kernel(out, stride):
        i = tl.arange(0, 4)
        tl.store(out + i, i.to(tl.int64) * stride)

    for stride in (1, 2**31 - 1, 2**31, 2**32 + 5, -(2**31), -(2**31) - 1):
        out = blank(4, dtype=torch.int64)
        kernel[(1,)](out, stride)
        check(out, torch.arange(4) * stride)


@pytest.mark.gpu
def test_tensor_with_more_than_2_to_the_31_elements():
    """int64 offsets, and int32 steps added to a pointer, both reach past 2 GiB."""

    @tw.jit
    def kernel(x, by_offset, by_steps, stride, rows):
        i = tl.arange(0, 64)
        walker = x + i
        for row in range(rows):
            tl.store(by_offset + row * 64 + i, tl.load(x + tl.cast(row, tl.int64) * stride + i))
            tl.store(by_steps + row * 64 + i, tl.load(walker))
            walker += stride

    x, heads = torch.empty(6, 2**30, dtype=torch.int8, device=DEVICE), whole(6, 64, high=99)
    x[:, :64], by_offset, by_steps = heads, blank(6, 64), blank(6, 64)
    kernel[(1,)](x, by_offset, by_steps, 2**30, 6)
    check(by_offset, heads)
    check(by_steps, heads)
