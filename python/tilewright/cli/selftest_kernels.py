"""The kernels of `tilewright selftest`: one for each kind of code that a GPU may get."""

# Within a kernel, a constexpr is its value.
# mypy: disable-error-code="arg-type"

from __future__ import annotations

from typing import Any

import tilewright as tw
import tilewright.language as tl

ROW_PERIOD = tl.constexpr(7)


@tw.jit
def fill(x: Any, columns: Any, BLOCK: tl.constexpr) -> None:
    """Small integers. Their periods are odd, so no mix-up of an index's bits keeps them."""
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    value = (row % ROW_PERIOD + 1) * (column % 5 + 2) % 11 % 5 - 2
    tl.store(x + row * columns + column, value.to(tl.float32), mask=column < columns)


@tw.jit
def square(out: Any, x: Any, columns: Any, BLOCK: tl.constexpr) -> None:
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * columns + column, column < columns
    value = tl.load(x + at, mask=inside).to(tl.float32)
    tl.store(out + at, value * value, mask=inside)


@tw.jit
def softmax(out: Any, x: Any, columns: Any, BLOCK: tl.constexpr) -> None:
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * columns + column, column < columns
    value = tl.load(x + at, mask=inside, other=-float("inf")).to(tl.float32)
    weight = tl.exp(value - tl.max(value))
    tl.store(out + at, weight / tl.sum(weight), mask=inside)


@tw.jit
def running_sum(out: Any, x: Any, columns: Any, BLOCK: tl.constexpr) -> None:
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * columns + column, column < columns
    value = tl.load(x + at, mask=inside, other=0).to(tl.float32)
    tl.store(out + at, tl.cumsum(value), mask=inside)


@tw.jit
def product(out: Any, x: Any, size: Any, TILE: tl.constexpr, DEPTH: tl.constexpr) -> None:
    """`x @ x.T`."""
    m = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    n = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    k = tl.arange(0, DEPTH)
    total = tl.zeros((TILE, TILE), tl.int32 if x.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, size, DEPTH):
        a = tl.load(x + m * size + (start + k)[None, :])
        b = tl.load(x + n * size + (start + k)[:, None])
        total = tl.dot(a, b, total, out_dtype=total.dtype)
    tl.store(out + m * size + n, total.to(tl.float32))


@tw.jit
def attention(out: Any, x: Any, length: Any, TILE: tl.constexpr, HEAD: tl.constexpr) -> None:
    """Queries, keys and values are all the first `length` rows of `x`."""
    d = tl.arange(0, HEAD)[None, :]
    at = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None] * HEAD + d
    query = tl.load(x + at)
    top, total = tl.full((TILE,), -float("inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    mixed = tl.zeros((TILE, HEAD), tl.float32)
    for start in range(0, length, HEAD):
        keys = x + (start + tl.arange(0, HEAD))[:, None] * HEAD + d
        score = tl.dot(query, tl.load(keys).T) / HEAD
        new_top = tl.maximum(top, tl.max(score, 1))
        weight, fade = tl.exp(score - new_top[:, None]), tl.exp(top - new_top)
        mixed = tl.dot(weight.to(query.dtype), tl.load(keys), mixed * fade[:, None])
        top, total = new_top, total * fade + tl.sum(weight, 1)
    tl.store(out + at, mixed / total[:, None])
