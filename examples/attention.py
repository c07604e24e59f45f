"""FlashAttention, forward and backward: chains of `tl.dot` with a softmax between them.

The matrix of scores is never stored. The forward pass meets it a tile at a time and keeps, for
each query, the logarithm of the softmax's denominator. The backward pass makes the tiles again from
that, once for the gradients of the keys and values and once for those of the queries. The method
is from Dao, "FlashAttention-2" (2023). Exponents are in base 2, which is what the hardware has.
"""

import math

import torch
import torch.nn.functional as F
from common import DEVICE, ON_GPU, check, compare_speed

import tilewright as tw
import tilewright.language as tl

LOG2_E = tl.constexpr(math.log2(math.e))


@tw.jit
def load_rows(matrix, rows, length, D: tl.constexpr):
    at = rows[:, None] * D + tl.arange(0, D)[None, :]
    return tl.load(matrix + at, mask=rows[:, None] < length, other=0.0)


@tw.jit
def store_rows(matrix, rows, length, values, D: tl.constexpr):
    at = rows[:, None] * D + tl.arange(0, D)[None, :]
    tl.store(matrix + at, values, mask=rows[:, None] < length)


@tw.jit
def key_ranges(first_query, length, CAUSAL: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Where the tiles of keys that need no mask end, and where all tiles end."""
    if CAUSAL:
        return first_query, min(first_query + BM, length)
    else:
        return length // BN * BN, length


@tw.jit
def hide(score, m, n, length, CAUSAL: tl.constexpr):
    """Take away the keys `n` that the queries `m` may not see."""
    visible = m >= n if CAUSAL else n < length
    return tl.where(visible, score, -float("inf"))


@tw.jit
def attend(
    acc, top, total, query, k, v, m, first, last, length, scale,
    D: tl.constexpr, BN: tl.constexpr, CAUSAL: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    for start in range(first, last, BN):
        n = start + tl.arange(0, BN)
        score = tl.dot(query, load_rows(k, n, length, D).T)
        if MASKED:
            score = hide(score, m[:, None], n[None, :], length, CAUSAL)
        new_top = tl.maximum(top, tl.max(score, 1) * scale)
        weight = tl.exp2(score * scale - new_top[:, None])
        # What has been summed so far is relative to the old maximum.
        fade = tl.exp2(top - new_top)
        total = total * fade + tl.sum(weight, 1)
        acc = tl.dot(weight.to(query.dtype), load_rows(v, n, length, D), acc * fade[:, None])
        top = new_top
    return acc, top, total


@tw.jit
def forward_kernel(
    out, log_totals, q, k, v, length, scale,
    D: tl.constexpr, CAUSAL: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    tl.static_assert(BM % BN == 0)
    head = tl.program_id(1).to(tl.int64) * length
    k, v = k + head * D, v + head * D
    first = tl.program_id(0) * BM
    m = first + tl.arange(0, BM)
    query = load_rows(q + head * D, m, length, D)
    acc = tl.zeros((BM, D), tl.float32)
    top = tl.full((BM,), -float("inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    scale *= LOG2_E
    edge, end = key_ranges(first, length, CAUSAL, BM, BN)
    acc, top, total = attend(
        acc, top, total, query, k, v, m, 0, edge, length, scale, D, BN, CAUSAL, False
    )
    acc, top, total = attend(
        acc, top, total, query, k, v, m, edge, end, length, scale, D, BN, CAUSAL, True
    )
    store_rows(out + head * D, m, length, acc / total[:, None], D)
    tl.store(log_totals + head + m, top + tl.log2(total), mask=m < length)


@tw.jit
def sum_over_keys(
    dquery, query, dout, log_total, drift, k, v, m, first, last, length, scale,
    D: tl.constexpr, BN: tl.constexpr, CAUSAL: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    for start in range(first, last, BN):
        n = start + tl.arange(0, BN)
        keys = load_rows(k, n, length, D)
        score = tl.dot(query, keys.T)
        if MASKED:
            score = hide(score, m[:, None], n[None, :], length, CAUSAL)
        weight = tl.exp2(score * (scale * LOG2_E) - log_total[:, None])
        dscore = weight * (tl.dot(dout, load_rows(v, n, length, D).T) - drift[:, None])
        dquery = tl.dot(dscore.to(keys.dtype), keys, dquery)
    return dquery


@tw.jit
def query_gradient_kernel(
    dq, drifts, douts, out, log_totals, q, k, v, length, scale,
    D: tl.constexpr, CAUSAL: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """Also leaves each query's drift: the mean, under its softmax, of its weights' gradients."""
    tl.static_assert(BM % BN == 0)
    head = tl.program_id(1).to(tl.int64) * length
    k, v = k + head * D, v + head * D
    first = tl.program_id(0) * BM
    m = first + tl.arange(0, BM)
    query = load_rows(q + head * D, m, length, D)
    dout = load_rows(douts + head * D, m, length, D)
    log_total = tl.load(log_totals + head + m, mask=m < length, other=0.0)
    drift = tl.sum(dout.to(tl.float32) * load_rows(out + head * D, m, length, D), 1)
    acc = tl.zeros((BM, D), tl.float32)
    edge, end = key_ranges(first, length, CAUSAL, BM, BN)
    acc = sum_over_keys(
        acc, query, dout, log_total, drift, k, v, m, 0, edge, length, scale, D, BN, CAUSAL, False
    )
    acc = sum_over_keys(
        acc, query, dout, log_total, drift, k, v, m, edge, end, length, scale, D, BN, CAUSAL, True
    )
    store_rows(dq + head * D, m, length, acc * scale, D)
    tl.store(drifts + head + m, drift, mask=m < length)


@tw.jit
def sum_over_queries(
    dkeys, dvalues, keys, values, q, douts, log_totals, drifts, n, first, last, length, scale,
    D: tl.constexpr, BM: tl.constexpr, DIAGONAL: tl.constexpr,
):  # fmt: skip
    # The tiles are transposed here: a row for each key. Queries past the end add zeros.
    for start in range(first, last, BM):
        m = start + tl.arange(0, BM)
        query, dout = load_rows(q, m, length, D), load_rows(douts, m, length, D)
        log_total = tl.load(log_totals + m, mask=m < length, other=0.0)
        drift = tl.load(drifts + m, mask=m < length, other=0.0)
        score = tl.dot(keys, query.T)
        if DIAGONAL:
            score = hide(score, m[None, :], n[:, None], length, True)
        weight = tl.exp2(score * (scale * LOG2_E) - log_total[None, :])
        dvalues = tl.dot(weight.to(dout.dtype), dout, dvalues)
        dscore = weight * (tl.dot(values, dout.T) - drift[None, :])
        dkeys = tl.dot(dscore.to(query.dtype), query, dkeys)
    return dkeys, dvalues


@tw.jit
def key_value_gradient_kernel(
    dk, dv, drifts, douts, log_totals, q, k, v, length, scale,
    D: tl.constexpr, CAUSAL: tl.constexpr, BN: tl.constexpr, BM: tl.constexpr,
):  # fmt: skip
    tl.static_assert(BN % BM == 0)
    head = tl.program_id(1).to(tl.int64) * length
    q, douts = q + head * D, douts + head * D
    log_totals, drifts = log_totals + head, drifts + head
    first = tl.program_id(0) * BN
    n = first + tl.arange(0, BN)
    keys, values = load_rows(k + head * D, n, length, D), load_rows(v + head * D, n, length, D)
    dkeys = tl.zeros((BN, D), tl.float32)
    dvalues = tl.zeros((BN, D), tl.float32)
    rest = first + BN if CAUSAL else 0
    if CAUSAL:
        dkeys, dvalues = sum_over_queries(
            dkeys, dvalues, keys, values, q, douts, log_totals, drifts,
            n, first, rest, length, scale, D, BM, True,
        )  # fmt: skip
    dkeys, dvalues = sum_over_queries(
        dkeys, dvalues, keys, values, q, douts, log_totals, drifts,
        n, rest, length, length, scale, D, BM, False,
    )  # fmt: skip
    store_rows(dk + head * D, n, length, dkeys * scale, D)
    store_rows(dv + head * D, n, length, dvalues, D)


def forward(q, k, v, causal, tile=128, step=64, num_warps=8, **options):
    """The output and the logarithms. A program owns `tile` rows and meets `step` at a time."""
    batch, heads, length, d = q.shape
    out, log_totals = torch.empty_like(q), q.new_empty(q.shape[:3], dtype=torch.float32)
    forward_kernel[tw.cdiv(length, tile), batch * heads](
        out, log_totals, q, k, v, length, d**-0.5, d, causal, tile, step,
        num_warps=num_warps, **options,
    )  # fmt: skip
    return out, log_totals


def backward(
    gradients, dout, out, log_totals, q, k, v, causal, tile=128, step=64, num_warps=8, **options
):
    """Fill `gradients` with those of q, k and v."""
    batch, heads, length, d = q.shape
    (dq, dk, dv), drifts = gradients, torch.empty_like(log_totals)
    grid = tw.cdiv(length, tile), batch * heads
    rest = log_totals, q, k, v, length, d**-0.5, d, causal, tile, step
    query_gradient_kernel[grid](dq, drifts, dout, out, *rest, num_warps=num_warps, **options)
    key_value_gradient_kernel[grid](dk, dv, drifts, dout, *rest, num_warps=num_warps, **options)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(context, q, k, v, causal):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        out, log_totals = forward(q, k, v, causal)
        context.save_for_backward(out, log_totals, q, k, v)
        context.causal = causal
        return out

    @staticmethod
    def backward(context, dout):
        gradients = dout.new_empty(3, *dout.shape)
        backward(gradients, dout.contiguous(), *context.saved_tensors, context.causal)
        return (*gradients, None)


def attention(q, k, v, causal=False):
    """Each tensor is (batch, heads, length, head size). The head size is at most 128."""
    if not q.shape == k.shape == v.shape:
        raise ValueError("q, k and v must have one shape")
    return Attention.apply(q, k, v, causal)


def reference(q, k, v, causal):
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal)


def make_inputs(*shape):
    return [torch.randn(shape, device=DEVICE).half().requires_grad_() for _ in range(3)]


def main():
    for causal in (False, True):
        title = "causal attention" if causal else "attention"
        inputs = make_inputs(1, 2, 200, 64)
        ours, theirs = attention(*inputs, causal), reference(*(x.float() for x in inputs), causal)
        check(title, ours, theirs, 3e-3)
        dout = torch.randn_like(ours)
        gradients = (torch.autograd.grad(out, inputs, dout.to(out.dtype)) for out in (ours, theirs))
        for name, result, expected in zip("qkv", *gradients):
            check(f"{title}, gradient of {name}", result, expected, 5e-3)

    if ON_GPU:
        inputs = make_inputs(2, 16, 8192, 128)
        ours, theirs = attention(*inputs, True), reference(*inputs, True)
        dout = torch.randn_like(ours)
        flops = 2 * dout.numel() * 8192
        compare_speed(
            "causal attention, 2 x 16 x 8192 x 128 float16",
            lambda: attention(*inputs, True),
            lambda: reference(*inputs, True),
            flops=flops,
        )
        compare_speed(
            "its backward",
            lambda: torch.autograd.grad(ours, inputs, dout, retain_graph=True),
            lambda: torch.autograd.grad(theirs, inputs, dout, retain_graph=True),
            flops=2.5 * flops,
        )


if __name__ == "__main__":
    main()
