"""Loops in which dots feed further dots keep their values on every schedule."""

import pytest
import torch
from schedules import remarks_of, schedule_of
from subject import DEVICE, tl, tw
from test_tensor_cores import (  # noqa: F401
    MULTIPROCESSORS,
    integers,
    product,
    pytestmark,
    unchecked,
)


@tw.jit
def sum_over(first, second, keys, values, q, g, bias, start, end, BN: tl.constexpr):
    i, d = tl.arange(0, BN), tl.arange(0, 64)
    for n in range(start, end, BN):
        x = tl.load(q + (n + i)[:, None] * 64 + d)
        weights = tl.clamp(tl.dot(keys, x.T) + tl.load(bias + n + i), -2, 2)
        y = tl.load(g + (n + i)[:, None] * 64 + d)
        first += tl.dot(weights.to(tl.float16), y)
        slopes = weights * tl.clamp(tl.dot(values, y.T), -2, 2)
        second += tl.dot(slopes.to(tl.float16), x)
    return first, second


@tw.jit
def backward(out, k, v, q, g, bias, middle, end, BM: tl.constexpr, BN: tl.constexpr):
    """The dots of attention's backward pass, in two loops that share their rings."""
    at = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * 64 + tl.arange(0, 64)
    keys, values = tl.load(k + at), tl.load(v + at)
    first, second = tl.zeros((BM, 64), tl.float32), tl.zeros((BM, 64), tl.float32)
    first, second = sum_over(first, second, keys, values, q, g, bias, 0, middle, BN)
    for n in range(middle, end, BN):
        x = tl.load(q + (n + tl.arange(0, BN))[:, None] * 64 + tl.arange(0, 64))
        second += tl.dot(tl.clamp(tl.dot(keys, x.T), -2, 2).to(tl.float16), x)
    tl.store(out + at, first * 2 + second)


@pytest.mark.parametrize(("middle", "end"), [(0, 0), (1, 1), (0, 1), (2, 4), (9, 19)])
@pytest.mark.parametrize(("rows", "step", "programs"), [(128, 32, 2), (128, 64, 0), (64, 64, 2)])
def test_independent_dots_start_together_and_sums_run_late(rows, step, programs, middle, end):
    programs = programs or MULTIPROCESSORS + 1
    middle, end = middle * step, end * step
    k, v = integers(programs * rows, 64), integers(programs * rows + 1, 64)[1:]
    q, g = integers(end + 8, 64), integers(end + 9, 64)
    bias, out = integers(end + 8, dtype=torch.float32), torch.empty(k.shape, device=DEVICE)
    kernel = backward[(programs,)](
        out, k, v, q, g, bias, middle, end, rows, step, num_warps=rows // 16
    )
    k, v, q, g = (each.double() for each in (k, v, q, g))
    x, y, rest = q[:middle], g[:middle], q[middle:end]
    weights = (k @ x.T + bias[:middle]).clamp(-2, 2)
    slopes = weights * (v @ y.T).clamp(-2, 2)
    assert torch.equal(out, 2 * weights @ y + slopes @ x + (k @ rest.T).clamp(-2, 2) @ rest)
    assert remarks_of(kernel) >= {"hoisted-dot", "pipelined-dots"}


@tw.jit
def fading(out, q, k, v, length, HOW: tl.constexpr):
    i = tl.arange(0, 64)
    at = (tl.program_id(0) * 64 + i)[:, None] * 64 + i
    query, acc = tl.load(q + at), tl.zeros((64, 64), tl.float32)
    for n in range(0, length, 64):
        scores = tl.dot(query, tl.load(k + (n + i)[:, None] * 64 + i).T)
        fade = tl.where(tl.max(scores, 1) > 40, -1.0, 1.0)[:, None]
        weights = tl.clamp(scores, -2, 2).to(query.dtype)
        values = tl.load(v + i[:, None] * length + n + i).T
        if HOW == "accumulator":
            acc = tl.dot(weights, values, acc * fade)
        elif HOW == "sum":
            acc = acc * fade + tl.dot(weights, values)
        else:
            acc = tl.dot(weights, values, acc * fade, max_num_imprecise_acc=32)
    tl.store(out + at, acc)


@pytest.mark.parametrize("how", ["accumulator", "sum", "two partial sums"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e4m3fn])
def test_small_chains_share_a_multiprocessor_among_many(dtype, how):
    programs = MULTIPROCESSORS + 1
    q, k, v = integers(programs * 64, 64), integers(320, 64), integers(64, 320).flip(1)
    out = torch.empty(q.shape, device=DEVICE)
    kernel = fading[(programs,)](out, q.to(dtype), k.to(dtype), v.to(dtype), 320, how)
    expected = torch.zeros_like(out)
    for keys, values in zip(k.float().split(64), v.T.float().split(64)):
        scores = q.float() @ keys.T
        fade = torch.where(scores.amax(1, keepdim=True) > 40, -1, 1)
        expected = expected * fade + scores.clamp(-2, 2) @ values
    assert torch.equal(out, expected)
    assert schedule_of(kernel)["occupancy"] > 2


@tw.jit
def tile(matrices, number):
    i = tl.arange(0, 64)
    return tl.load(matrices + number * 4096 + i[:, None] * 64 + i)


@tw.jit
def keep(out, acc):
    i = tl.arange(0, 64)
    tl.store(out + tl.program_id(0) * 4096 + i[:, None] * 64 + i, acc)


@pytest.mark.parametrize("inner", [2, 12])
def test_a_dot_does_not_start_before_a_loop_whose_tiles_are_loaded_first(inner):
    @tw.jit
    def kernel(out, q, a, x, n, m):
        queries, acc = tile(q, 0), tl.zeros((64, 64), tl.float32)
        for j in range(n):
            acc += tl.clamp(tl.dot(queries, tile(a, j)), -2, 2)
            for k in range(m):
                acc = tl.dot(queries, tile(x, k), acc)
            acc += tl.clamp(tl.dot(queries, tile(a, n + j)), -2, 2)
        keep(out, acc)

    q, a, x = integers(64, 64), integers(4, 64, 64), integers(inner, 64, 64)
    out = torch.empty(64, 64, device=DEVICE)
    kernel[(1,)](out, q, a, x, 2, inner)
    assert torch.equal(out.double(), product(q, a).clamp(-2, 2).sum(0) + 2 * product(q, x).sum(0))


@pytest.mark.parametrize("steps", [2, 20])
def test_a_sum_that_changes_between_two_dots(steps):
    @tw.jit
    def kernel(out, q, kv, bias, n):
        queries, acc = tile(q, 0), tl.zeros((64, 64), tl.float32)
        for j in range(n):
            scores = tl.dot(queries, tile(kv, j))
            acc = -acc
            scores *= tl.load(bias + j * 64 + tl.arange(0, 64))
            acc = tl.dot(tl.clamp(scores, -2, 2).to(tl.float16), tile(kv, n + j), acc)
        keep(out, acc)

    q, kv, bias = integers(64, 64), integers(2, steps, 64, 64), integers(steps, 64).float()
    out = torch.empty(64, 64, device=DEVICE)
    kernel[(1,)](out, q, kv, bias, steps)
    terms = product((product(q, kv[0]) * bias[:, None]).clamp(-2, 2), kv[1])
    assert torch.equal(out.double(), terms[1::2].sum(0) - terms[::2].sum(0))


@pytest.mark.parametrize("branches", [2, 5, 9])
def test_dots_around_more_branches_than_a_ring_has_stages(branches):
    @tw.jit
    def kernel(out, q, a, x, n, m, BRANCHES: tl.constexpr):
        queries, acc = tile(q, 0), tl.zeros((64, 64), tl.float32)
        for j in range(n):
            acc = tl.dot(queries, tile(a, j), acc)
            for k in tl.static_range(BRANCHES):
                if k < m:
                    acc = tl.dot(queries, tile(x, j * BRANCHES + k), acc)
            acc = tl.dot(queries, tile(a, n + j), acc)
        keep(out, acc)

    q, a, x = integers(64, 64), integers(4, 64, 64), integers(2 * branches, 64, 64)
    out = torch.empty(5, 64, 64, device=DEVICE)
    kernel[(5,)](out, q, a, x, 2, branches, branches)
    assert (out.double() == product(q, a.sum(0) + x.sum(0))).all()


def test_nested_loops_each_leave_a_step_to_their_next_iteration():
    @tw.jit
    def kernel(out, a, x, n, m):
        outer, inner = tl.zeros((64, 64), tl.float32), tl.zeros((64, 64), tl.float32)
        for j in tl.range(n, num_stages=3):
            outer = tl.dot(tile(a, j), tile(a, n + j), outer)
            for k in range(m):
                inner = tl.dot(tile(x, k), tile(x, m + k), inner)
        keep(out, outer + 2 * inner)

    a, x, out = integers(2, 3, 64, 64), integers(2, 4, 64, 64), torch.empty(64, 64, device=DEVICE)
    kernel[(1,)](out, a, x, 3, 4, target="sm_80")
    assert torch.equal(out.double(), product(*a).sum(0) + 6 * product(*x).sum(0))
