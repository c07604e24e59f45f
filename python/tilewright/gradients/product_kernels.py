"""The kernels that work out the gradients of a matrix product's factors.

A matrix is passed as its pointer and a tuple: its offset, and the strides of its batches, rows and
columns.
"""

# A constexpr stands for its value here.
# mypy: disable-error-code="arg-type, operator"

from __future__ import annotations

from typing import Any

import tilewright.language as tl
from tilewright.runtime import jit


@jit
def _load(
    matrix: Any, place: Any, batch: Any, rows: Any, columns: Any, height: Any, width: Any,
) -> Any:  # fmt: skip
    at = place[0] + batch * place[1] + rows[:, None] * place[2] + columns[None, :] * place[3]
    return tl.load(matrix + at, mask=(rows[:, None] < height) & (columns[None, :] < width), other=0)


@jit
def _store(
    matrix: Any, place: Any, batch: Any, rows: Any, columns: Any, height: Any, width: Any,
    values: Any,
) -> None:  # fmt: skip
    at = place[0] + batch * place[1] + rows[:, None] * place[2] + columns[None, :] * place[3]
    tl.store(matrix + at, values, mask=(rows[:, None] < height) & (columns[None, :] < width))


@jit
def _tile_of(index: Any, M: Any, N: Any, BM: tl.constexpr, BN: tl.constexpr) -> Any:
    """The batch, the first row and the first column.

    Bands of 8 tiles share their operands in the L2 cache.
    """
    down, across = tl.cdiv(M, BM), tl.cdiv(N, BN)
    batch, index = index // (down * across), index % (down * across)
    first, within = index // (8 * across) * 8, index % (8 * across)
    height = min(down - first, 8)
    return batch, (first + within % height) * BM, within // height * BN


@jit
def _row_of_tile(batch: Any, rows: Any, column: Any, M: Any, N: Any, BN: tl.constexpr) -> Any:
    return (batch * tl.cdiv(N, BN) + column // BN) * M + rows


@jit
def multiply_matrices(
    out: Any, at_out: Any, x: Any, at_x: Any, y: Any, at_y: Any, scale: Any, M: Any, N: Any, K: Any,
    sums: Any, depth: Any, between_parts: Any, PRECISION: tl.constexpr, BM: tl.constexpr,
    BN: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    """Unless `depth` is None, the grid's second axis cuts K into parts of that many.

    Otherwise `sums` gets that of each row of each tile, in which any NaN shows.
    """
    batch, row, column = _tile_of(tl.program_id(0), M, N, BM, BN)
    m, n = row + tl.arange(0, BM), column + tl.arange(0, BN)
    first, length = 0, K
    if depth is not None:
        first, length = tl.program_id(1) * depth, depth
        out += tl.program_id(1) * between_parts
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, length, BK):
        k = first + start + tl.arange(0, BK)
        left, right = _load(x, at_x, batch, m, k, M, K), _load(y, at_y, batch, k, n, K, N)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    if scale is not None:
        total *= tl.load(scale)
    _store(out, at_out, batch, m, n, M, N, total)
    if depth is None:
        tl.store(sums + _row_of_tile(batch, m, column, M, N, BN), tl.sum(total, 1), mask=m < M)


@jit
def _is_finite(x: Any) -> Any:
    return tl.abs(x.to(tl.float32)) < float("inf")


@jit
def _mend(
    out: Any, at_out: Any, x: Any, at_x: Any, y: Any, at_y: Any, scale: Any, M: Any, N: Any, K: Any,
    batch: Any, m: Any, n: Any, PRECISION: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    """Replaces the NaNs that only a zero factor made."""
    total = tl.zeros((m.shape[0], n.shape[0]), tl.float32)
    spoilt = tl.zeros_like(total)
    for start in range(0, K, BK):
        k = start + tl.arange(0, BK)
        left, right = _load(x, at_x, batch, m, k, M, K), _load(y, at_y, batch, k, n, K, N)
        is_left_finite, is_right_finite = _is_finite(left), _is_finite(right)
        # The terms in which an infinity or a NaN meets anything but zero.
        spoilt = tl.dot((~is_left_finite).to(tl.float16), (right != 0).to(tl.float16), spoilt)
        spoilt = tl.dot((left != 0).to(tl.float16), (~is_right_finite).to(tl.float16), spoilt)
        left, right = tl.where(is_left_finite, left, 0), tl.where(is_right_finite, right, 0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    if scale is not None:
        total *= tl.load(scale)
    stored = _load(out, at_out, batch, m, n, M, N)
    _store(out, at_out, batch, m, n, M, N, tl.where(spoilt > 0, stored, total))


@jit
def finish_product(
    out: Any, at_out: Any, x: Any, at_x: Any, y: Any, at_y: Any, scale: Any, M: Any, N: Any, K: Any,
    sums: Any, parts: Any, count: Any, between_parts: Any, PRECISION: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, SIDE: tl.constexpr, BK: tl.constexpr,
) -> None:  # fmt: skip
    """Adds the parts up, if there are any, and mends a tile with NaNs in squares of `SIDE`.

    With `sums`, the tiles are those that `multiply_matrices` had.
    """
    batch, row, column = _tile_of(tl.program_id(0), M, N, BM, BN)
    m, n = row + tl.arange(0, BM), column + tl.arange(0, BN)
    if parts is None:
        found = tl.load(sums + _row_of_tile(batch, m, column, M, N, BN), mask=m < M, other=0)
    else:
        found = tl.zeros((BM, BN), tl.float32)
        for part in range(count):
            found += _load(parts, (part * between_parts, M * N, N, 1), batch, m, n, M, N)
        _store(out, at_out, batch, m, n, M, N, found)
    if tl.max(tl.where(found != found, 1, 0)) > 0:
        for top in range(row, min(row + BM, M), SIDE):
            for left in range(column, min(column + BN, N), SIDE):
                square = top + tl.arange(0, SIDE), left + tl.arange(0, SIDE)
                _mend(out, at_out, x, at_x, y, at_y, scale, M, N, K, batch, *square, PRECISION, BK)


@jit
def _finite_magnitudes(x: Any) -> Any:
    return tl.where(_is_finite(x), tl.abs(x), 0)


@jit
def sample_largest(largest: Any, x: Any, n: Any, BLOCK: tl.constexpr) -> None:
    """Each program looks at one block of `x`, and they are spread over all of it."""
    at = tl.cdiv(n, BLOCK) // tl.num_programs(0) * tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < n, other=0)
    tl.store(largest + tl.program_id(0), tl.max(_finite_magnitudes(values)))


@jit
def _power_below(largest: Any, count: Any, MOST: tl.constexpr) -> Any:
    each = tl.arange(0, MOST)
    top = tl.maximum(tl.max(tl.load(largest + each, mask=each < count, other=0)), 2.0**-100)
    return (top.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True)


@jit
def narrow_to_halves(
    out: Any, scale: Any, x: Any, n: Any, sampled: Any, samples: Any, largest: Any,
    IS_RETRY: tl.constexpr, MOST: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Divides by a power of two that brings the largest element near the top of the range.

    The first try goes by the samples, and finds the `largest` of each program's share. The retry
    does nothing unless one of those may have overflowed.
    """
    # Only the retry scales down, since that costs the small elements their last bits.
    power = tl.minimum(_power_below(sampled, samples, MOST) * 2.0**-11, 1.0)
    if IS_RETRY:
        needed = _power_below(largest, tl.num_programs(0), MOST) * 2.0**-14
        if needed <= power:
            return
        power = needed
    tl.store(scale, power, mask=tl.program_id(0) == 0)
    top, blocks = tl.zeros((BLOCK,), tl.float32), tl.cdiv(n, BLOCK)
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        # The end of `x` is still in the L2 cache.
        at = (blocks - 1 - block) * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(x + at, mask=at < n, other=0)
        top = tl.maximum(top, _finite_magnitudes(values))
        tl.store(out + at, values / power, mask=at < n)
    if not IS_RETRY:
        tl.store(largest + tl.program_id(0), tl.max(top))
