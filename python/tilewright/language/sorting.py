"""Bitonic sorting networks.

Elements become signed keys of 32 or 64 bits, in which the wanted order is ascending, and rows of a
power of two. Padding gets the largest key, so it stays at the end.
"""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.language.conversion import bits_of, cast
from tilewright.language.dtypes import int8, int32
from tilewright.language.library import jit
from tilewright.language.loops import static_range
from tilewright.language.operators import maximum, minimum, where
from tilewright.language.placing import positions, resize, with_padding
from tilewright.language.reductions import xor_sum
from tilewright.language.shapes import move_axis, reshape
from tilewright.language.values import (
    describe,
    expect_axis,
    expect_block,
    expect_int,
    padded_shape,
    tensor,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from tilewright.language.dtypes import dtype


@jit
def _exchange(rows: tensor, distance: int, descending: Any) -> tensor:
    """Orders each pair of keys that lie `distance` apart."""
    pairs = reshape(rows, -1, 2, distance)
    partners = reshape(pairs ^ xor_sum(pairs, 1, keep_dims=True), rows.shape)
    is_second = positions(rows.shape, 1) & distance != 0
    takes_larger = is_second ^ descending
    # The GPU has a minimum of 32 bits. One of 64 is itself a comparison and a selection.
    if rows.dtype.primitive_bitwidth == 64:
        return where((rows > partners) ^ takes_larger, partners, rows)
    return where(takes_larger, maximum(rows, partners), minimum(rows, partners))


@jit
def _merge(rows: tensor, run: int) -> tensor:
    """Sorts bitonic runs of `run` keys, up and down in turn, so that each two make a new one."""
    descending = positions(rows.shape, 1) & run != 0
    for halvings in static_range(1, run.bit_length()):
        rows = _exchange(rows, run >> halvings, descending)
    return rows


@jit
def _smallest(rows: tensor, count: int) -> tensor:
    """The `count` smallest keys of each row, in order."""
    for level in static_range(1, count.bit_length()):
        rows = _merge(rows, 1 << level)
    for _ in static_range((rows.shape[1] // count).bit_length() - 1):
        lower = reshape(rows, -1, 2, count).min(1)
        rows = _merge(reshape(lower, rows.shape[0], -1), count)
    return rows


def _flip_order_bits(bits: tensor, element: dtype) -> tensor:
    """Turns the bits of `element` values into keys of the same order, and back."""
    if element.is_floating():
        return where(bits < 0, bits ^ bits.dtype.get_int_max_value(), bits)
    return bits if element.is_int_signed() else bits ^ bits.dtype.get_int_min_value()


def _in_order(
    x: tensor, axis: int, count: int, descending: Any, network: Callable[[tensor, int], tensor]
) -> tensor:
    if x.dtype.is_ptr():
        raise CompilationError(f"expected numbers to sort, found {describe(x)}")
    last = len(x.shape) - 1
    values = move_axis(cast(x, int8) if x.dtype.is_bool() else x, axis, last)
    keys = _flip_order_bits(bits_of(values), values.dtype)
    largest = keys.dtype.get_int_max_value()
    if x.dtype.is_floating():
        keys = where(values == values, keys, largest)
    keys = with_padding(~keys if descending else keys)
    if keys.shape[last] > x.shape[axis]:
        keys = where(positions(keys.shape, last) < x.shape[axis], keys, largest)
    shape = (*values.shape[:-1], count)
    wide = cast(keys, int32) if keys.dtype.primitive_bitwidth < 32 else keys
    rows = network(reshape(wide, -1, keys.shape[-1]), padded_shape(shape)[-1])
    keys = resize(reshape(cast(rows, keys.dtype), padded_shape(shape)), shape)
    bits = _flip_order_bits(~keys if descending else keys, values.dtype)
    return move_axis(cast(cast(bits, values.dtype, bitcast=True), x.dtype), last, axis)


def _axis(x: Any, dim: int | None) -> int:
    return expect_axis(-1 if dim is None else dim, len(expect_block(x, "the input").shape))


def sort(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    """Sorts along `dim`, by default the last axis. A NaN counts as the largest value."""
    axis = _axis(x, dim)
    return _in_order(x, axis, x.shape[axis], descending, _smallest)


def topk(x: tensor, k: int, dim: int | None = None, descending: bool = True) -> tensor:
    """The first `k` elements of `sort(x, dim, descending)`: by default, the largest."""
    axis = _axis(x, dim)
    if not 1 <= expect_int(k, "k") <= x.shape[axis]:
        raise CompilationError(f"k must be from 1 to the axis's size, {x.shape[axis]}, found {k}")
    return _in_order(x, axis, k, descending, _smallest)


def bitonic_merge(x: tensor, dim: int | None = None, descending: bool = False) -> tensor:
    """Sorts values that rise and then fall along `dim`, or the reverse, in fewer steps."""
    axis = _axis(x, dim)
    network = _merge if padded_shape(x.shape)[axis] == x.shape[axis] else _smallest
    return _in_order(x, axis, x.shape[axis], descending, network)
