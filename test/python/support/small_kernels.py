"""Kernels that several of the runtime's tests launch."""

import tilewright as tw
import tilewright.language as tl


@tw.jit
def scale(x, out, n, factor, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) * factor, mask=at < n)


@tw.jit
def increment(x, n, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, mask=at < n) + 1, mask=at < n)


@tw.jit
def put(out, value):
    tl.store(out, value)


@tw.jit
def slow_increment(x, steps):
    value = tl.load(x)
    for _ in range(steps):
        tl.load(x, volatile=True)
    tl.store(x, value + 1)


@tw.jit
def gemm(out, a, b, M, N, K, factor, BM: tl.constexpr = 128, BN: tl.constexpr = 64):
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, K, 64):
        k = start + tl.arange(0, 64)
        x = tl.load(a + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        y = tl.load(b + k[:, None] * N + n, mask=(k[:, None] < K) & (n < N), other=0.0)
        total = tl.dot(x, y, total)
    tl.store(out + m * N + n, total * factor, mask=(m < M) & (n < N))


@tw.jit
def softmax(out, x, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(x + at)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + at, powers / tl.sum(powers))


def over(n):
    return lambda meta: (tw.cdiv(n, meta["BLOCK"]),)


def fresh(kernel):
    """The kernel with nothing in memory."""
    return tw.jit(kernel.fn)


@tw.jit
def small_dots(x, steps):
    at = x + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    total = tl.zeros((16, 16), tl.float32)
    for _ in range(steps):
        total = tl.dot(tl.load(at), total.to(tl.float16))
    tl.store(at, total)
