"""Backward kernels as an expert writes them. Each launcher returns new gradients."""

import torch
from subject import tl, tw


@tw.jit
def gelu_kernel(dx, dy, x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, mask=at < n).to(tl.float32)
    s = tl.sigmoid(1.5957691216 * (v + 0.044715 * v * v * v))
    slope = s + v * s * (1 - s) * 1.5957691216 * (1 + 3 * 0.044715 * v * v)
    tl.store(dx + at, tl.load(dy + at, mask=at < n) * slope, mask=at < n)


def gelu(dy, x):
    dx, n = torch.empty_like(x), x.numel()
    gelu_kernel[(tw.cdiv(n, 1024),)](dx, dy, x, n, BLOCK=1024)
    return (dx,)


@tw.jit
def swiglu_kernel(dgate, dup, dy, gate, up, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g, u = tl.load(gate + at, mask=at < n).to(tl.float32), tl.load(up + at, mask=at < n)
    seed, s = tl.load(dy + at, mask=at < n).to(tl.float32), tl.sigmoid(g)
    tl.store(dgate + at, seed * u * s * (1 + g * (1 - s)), mask=at < n)
    tl.store(dup + at, seed * g * s, mask=at < n)


def swiglu(dy, gate, up):
    dgate, dup, n = torch.empty_like(gate), torch.empty_like(up), gate.numel()
    swiglu_kernel[(tw.cdiv(n, 1024),)](dgate, dup, dy, gate, up, n, BLOCK=1024)
    return dgate, dup


@tw.jit
def softmax_kernel(dx, dy, y, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + col
    p = tl.load(y + at, mask=col < cols, other=0.0).to(tl.float32)
    seed = tl.load(dy + at, mask=col < cols, other=0.0).to(tl.float32)
    tl.store(dx + at, p * (seed - tl.sum(p * seed)), mask=col < cols)


def softmax(dy, y, num_warps):
    """From the output, which the forward saved."""
    dx, (rows, cols) = torch.empty_like(y), y.shape
    softmax_kernel[(rows,)](dx, dy, y, cols, BLOCK=tw.next_power_of_2(cols), num_warps=num_warps)
    return (dx,)


@tw.jit
def rms_norm_kernel(dx, dweights, dy, x, weight, scales, rows, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    inside = col < cols
    w = tl.load(weight + col, mask=inside, other=0.0).to(tl.float32)
    dweight = tl.zeros((BLOCK,), tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        at, scale = row * cols + col, tl.load(scales + row)
        seed = tl.load(dy + at, mask=inside, other=0.0).to(tl.float32)
        normed = tl.load(x + at, mask=inside, other=0.0).to(tl.float32) * scale
        dnormed = seed * w
        tl.store(
            dx + at, (dnormed - normed * (tl.sum(dnormed * normed) / cols)) * scale, mask=inside
        )
        dweight += seed * normed
    tl.store(dweights + tl.program_id(0) * cols + col, dweight, mask=inside)


def rms_norm(dy, x, weight, scales, programs, **config):
    """From each row's scale, which the forward saved."""
    dx, (rows, cols) = torch.empty_like(x), x.shape
    dweights = scales.new_empty(programs, cols)
    rms_norm_kernel[(programs,)](dx, dweights, dy, x, weight, scales, rows, cols, **config)
    return dx, dweights.sum(0).to(weight.dtype)
