"""Dots of awkward sizes, and pipelines around awkward loops."""

import pytest
import torch
from exact import blank, check, f64, tile, whole
from subject import tl, tw


@pytest.mark.parametrize("m, n, k", [(1, 16, 16), (16, 1, 16), (2, 4, 32), (8, 8, 64)])
def test_dot_smaller_than_a_hardware_tile(m, n, k):
    """Fewer than 16 rows or columns."""

    @tw.jit
    def kernel(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
        tl.store(out + tile(M, N), tl.dot(tl.load(a + tile(M, K)), tl.load(b + tile(K, N))))

    a, b, out = whole(m, k, dtype=torch.half), whole(k, n, dtype=torch.half), blank(m, n)
    kernel[(1,)](a, b, out, m, n, k)
    check(out, f64(a) @ f64(b))


def test_ieee_dot_keeps_every_bit():
    """input_precision="ieee" does not round float32 operands to tf32."""

    @tw.jit
    def kernel(a, b, out):
        i = tile(16, 16)
        tl.store(out + i, tl.dot(tl.load(a + i), tl.load(b + i), input_precision="ieee"))

    a, b, out = whole(16, 16, low=2**16, high=2**17), whole(16, 16), blank(16, 16)
    kernel[(1,)](a, b, out)
    check(out, f64(a) @ f64(b))


def test_dot_feeds_softmax_feeds_dot():
    """A result is masked, reduced by rows and used as the next dot's operand."""

    @tw.jit
    def kernel(q, k, v, out):
        i, t = tile(64, 16), tl.arange(0, 64)
        score = tl.dot(tl.load(q + i), tl.trans(tl.load(k + i))) * 0.125
        score = tl.where(t[:, None] >= t[None, :], score, float("-inf"))
        weight = tl.exp(score - tl.max(score, 1)[:, None])
        mixed = tl.dot(weight.to(tl.float16), tl.load(v + i))
        tl.store(out + i, mixed / tl.sum(weight, 1)[:, None])

    q, k, v = (whole(64, 16, dtype=torch.half) for _ in range(3))
    out = blank(64, 16)
    kernel[(1,)](q, k, v, out)
    future = torch.ones(64, 64, dtype=torch.bool).triu(1)
    score = (f64(q) @ f64(k).T / 8).masked_fill(future, float("-inf"))
    check(out, score.softmax(1) @ f64(v), tol=3e-3)


@pytest.mark.parametrize("stages", [1, 2, 5])
def test_pipeline_deeper_than_its_loop(stages):
    """Zero, one, or a ragged few iterations, with NaN just past the end."""

    @tw.jit
    def kernel(a, b, out, k):
        acc = tl.full((64, 32), 1.0, tl.float32)
        for start in range(0, k, 32):
            live = (start + tl.arange(0, 32) < k)[:, None]
            a_rows = tl.load(a + start * 64 + tile(32, 64), mask=live, other=0.0)
            b_rows = tl.load(b + start * 32 + tile(32, 32), mask=live, other=0.0)
            acc = tl.dot(tl.trans(a_rows), b_rows, acc)
        tl.store(out + tile(64, 32), acc)

    for k in (0, 7, 32, 70, 200):
        a, b = whole(224, 64, dtype=torch.half), whole(224, 32, dtype=torch.half)
        a[k:], b[k:], out = float("nan"), float("nan"), blank(64, 32)
        kernel[(1,)](a, b, out, k, num_stages=stages)
        check(out, 1 + f64(a[:k]).T @ f64(b[:k]))


def test_pipelined_operand_with_several_users():
    """One tile feeds a sum and two dots that share an accumulator."""

    @tw.jit
    def kernel(a, b, out, totals, steps):
        acc, total = tl.zeros((64, 64), tl.float32), tl.zeros((64,), tl.float32)
        for s in range(steps):
            p, q = tl.load(a + s * 2048 + tile(32, 64)), tl.load(b + s * 2048 + tile(32, 64))
            acc = tl.dot(tl.trans(p), q, acc)
            total += tl.sum(p.to(tl.float32), 0)
            acc = tl.dot(tl.trans(p), p, acc)
        tl.store(out + tile(64, 64), acc)
        tl.store(totals + tl.arange(0, 64), total)

    a, b = whole(192, 64, dtype=torch.half), whole(192, 64, dtype=torch.half)
    out, totals = blank(64, 64), blank(64)
    kernel[(1,)](a, b, out, totals, 6, num_stages=3)
    check(out, f64(a).T @ (f64(b) + f64(a)))
    check(totals, f64(a).sum(0))
