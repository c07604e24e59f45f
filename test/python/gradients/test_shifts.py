"""A maximum that cancels has no gradient, and one that nearly does keeps it."""

import math

import kernels_matrix
import pytest
import torch
from checking import check_launch, randn

import tilewright as tw
import tilewright.language as tl

ROWS, COLS = 3, 64
# For the maximum of each of four iterations, in 16 bytes.
TAPES = {"divided": f"tape: {ROWS * 4 * 16} bytes"}


@tw.jit
def online(out, x, scale, FORM: tl.constexpr):
    x += tl.program_id(0) * 64
    top, total = -float("inf"), 0.0
    for start in range(0, 64, 16):
        col = start + tl.arange(0, 16)
        v = tl.load(x + col)
        new = tl.maximum(top, tl.max(v))
        if FORM == "base 2":
            total = tl.sum(tl.exp2(v * 1.44269504 - new * 1.44269504)) + total * tl.exp(top - new)
        elif FORM == "scaled":
            total = total * tl.exp((top - new) * scale) + tl.sum(tl.exp(scale * (v - new)))
        elif FORM == "divided":
            total = total / tl.exp(new - top) + tl.sum(tl.where(col < 64, tl.exp(-(new - v)), 0))
        elif FORM == "never faded":
            total += tl.sum(tl.exp(v - new))
        elif FORM == "filled with ones":
            total = total * tl.exp(top - new) + tl.sum(tl.where(col != 5, tl.exp(v - new), 1))
        else:
            total = total * tl.exp(top - new) + tl.sum(tl.exp(v - new))
        top = new
    if FORM == "scaled" or FORM == "scaled once":
        top *= scale
    tl.store(out + tl.program_id(0), tl.log(total) + (0 if FORM == "never restored" else top))


def running_maxima(x):
    return x.unflatten(1, (4, 16)).amax(2).cummax(1).values.repeat_interleave(16, 1)


def with_ones(x):
    ones = torch.arange(COLS, device=x.device) == 5
    return torch.where(ones, running_maxima(x), x).logsumexp(1)


CANCELLING = {
    "plain": lambda x: x.logsumexp(1),
    "base 2": lambda x: x.logsumexp(1),
    "scaled": lambda x: (x * 0.75).logsumexp(1),
    "divided": lambda x: x.logsumexp(1),
}
REMAINING = {
    "never faded": lambda x: (x - running_maxima(x)).logsumexp(1) + x.amax(1),
    "filled with ones": with_ones,
    "scaled once": lambda x: x.logsumexp(1) - 0.25 * x.amax(1),
    "never restored": lambda x: x.logsumexp(1) - x.amax(1),
}


@pytest.mark.parametrize("form", [*CANCELLING, *REMAINING])
def test_a_running_maximum(form):
    reference = {**CANCELLING, **REMAINING}[form]
    plan = check_launch(lambda *xs: online[(ROWS,)](*xs, 0.75, form), reference, randn(ROWS, COLS))
    assert form not in CANCELLING or TAPES.get(form, "tape: none") in plan


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shifted", [0, 1])
def test_a_maximum_along_another_axis_than_the_sum_does_not_cancel(axis, shifted):
    @tw.jit
    def kernel(out, x, AXIS: tl.constexpr, SHIFTED: tl.constexpr):
        at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        v = tl.load(x + at)
        e = tl.exp(v - tl.expand_dims(tl.max(v, 1), SHIFTED))
        tl.store(out + at, e / tl.sum(e, AXIS, keep_dims=True))

    check_launch(
        lambda *tensors: kernel[(1,)](*tensors, axis, shifted),
        lambda x: (x - x.amax(1).unsqueeze(shifted)).softmax(axis),
        randn(16, 16),
    )


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_dot_keeps_only_the_factors_of_its_rows(is_transposed):
    @tw.jit
    def kernel(out, x, y, TRANSPOSED: tl.constexpr):
        at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        v = tl.load(x + at)
        e = tl.exp(v - tl.max(v, 1)[:, None])
        product = tl.dot(e.T if TRANSPOSED else e, tl.load(y + at), input_precision="ieee")
        tl.store(out + at, product / tl.sum(e, 1)[:, None])

    def reference(x, y):
        e = (x - x.amax(1, keepdim=True)).exp()
        return (e.T if is_transposed else e) @ y / e.sum(1, keepdim=True)

    inputs = randn(16, 16), randn(16, 16)
    check_launch(lambda *tensors: kernel[(1,)](*tensors, is_transposed), reference, *inputs)


def test_a_constant_that_is_only_near_does_not_cancel_in_float64():
    @tw.jit
    def kernel(out, x):
        v = tl.load(x + tl.arange(0, 16))
        top = tl.max(v)
        tl.store(out, top + tl.log(tl.sum(tl.exp2((v - top) * 1.4426952))))

    def reference(x):
        return (x.max() + ((x - x.max()) * 1.4426952 * math.log(2)).logsumexp(0))[None]

    check_launch(kernel[(1,)], reference, randn(16, dtype=torch.float64))


def test_attention_needs_no_tape():
    def launch(*tensors):
        kernels_matrix.attention(*tensors, False, BM=64, BN=32)

    inputs = [randn(1, 1, 128, 32, dtype=torch.float16) for _ in range(3)]
    plan = check_launch(launch, torch.nn.functional.scaled_dot_product_attention, *inputs)
    assert "tape: none" in plan


@tw.jit
def prefixes(out, x, FORM: tl.constexpr):
    top, total, summed = -float("inf"), 0.0, 0.0
    for start in range(0, 64, 16):
        v = tl.load(x + start + tl.arange(0, 16))
        new = tl.maximum(top, tl.max(v))
        e, faded = tl.exp(v - new), total * tl.exp(top - new)
        total, top = faded + tl.sum(e), new
        if FORM == "stored":
            tl.store(out + start // 16, top + tl.log(total))
        elif FORM == "summed":
            summed += top + tl.log(total)
        else:
            summed += tl.sum(e * e) / (total * total)
    if FORM != "stored":
        tl.store(out + tl.arange(0, 4), summed)


@pytest.mark.parametrize("form", ["stored", "summed", "normalised"])
def test_an_early_total_that_the_last_maximum_would_flush_to_zero(form):
    def reference(x):
        totals = x.logcumsumexp(0)[15::16]
        if form == "normalised":
            totals = (2 * (x.view(4, 16) - totals[:, None])).exp()
        return totals if form == "stored" else totals.sum().expand(4)

    x = randn(64) + torch.arange(64, device=randn().device) // 16 * 200
    check_launch(lambda *xs: prefixes[(1,)](*xs, form), reference, x, tolerance=1e-3)


def test_a_total_that_starts_from_a_sink():
    @tw.jit
    def kernel(out, x, sink, n):
        top, total = tl.load(sink), 1.0
        for start in range(0, n, 16):
            v = tl.load(x + start + tl.arange(0, 16))
            new = tl.maximum(top, tl.max(v))
            total, top = total * tl.exp(top - new) + tl.sum(tl.exp(v - new)), new
        tl.store(out, top + tl.log(total))

    for n, sink in ((64, 2.0), (64, 9.0), (0, 1.0)):
        check_launch(
            lambda *tensors, n=n: kernel[(1,)](*tensors, n),
            lambda x, sink, n=n: torch.cat([x[:n], sink]).logsumexp(0)[None],
            randn(64),
            randn(1) + sink,
        )
