"""Indexing and slicing of blocks, as in NumPy."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.language.combining import fold
from tilewright.language.conversion import bits_of, cast
from tilewright.language.debugging import device_assert
from tilewright.language.dtypes import int1, int32, uint64
from tilewright.language.operators import bitwise_or, is_single_pointer, where
from tilewright.language.placing import pick, positions, resize, with_padding
from tilewright.language.shapes import move_axis, reshape, resized, split
from tilewright.language.values import (
    as_tuple,
    describe,
    expect_int,
    expect_scalar_integer,
    tensor,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Up to this size, an axis is cut by halving, which moves nothing if one thread holds the axis.
_LARGEST_AXIS_TO_SPLIT = 8


def subscript(x: tensor, key: Any) -> tensor:
    entries = list(as_tuple(key))
    used = sum(entry is not None and entry is not ... for entry in entries)
    ellipses = [at for at, entry in enumerate(entries) if entry is ...]
    if len(ellipses) > 1:
        raise CompilationError("an index may have only one `...`")
    at = ellipses[0] if ellipses else len(entries)
    entries[at : at + 1] = [slice(None)] * (len(x.shape) - used)

    axis, shape = 0, []
    for entry in entries:
        if entry is None:
            shape.append(1)
        elif axis == len(x.shape):
            # Kernels write `x[:, None]` for a value that is a block or a scalar by configuration.
            if not (isinstance(entry, slice) and entry.start is entry.stop is entry.step is None):
                advice = "; use tl.load(pointer + offsets)" if is_single_pointer(x) else ""
                raise CompilationError(f"too many indices: {used} for {describe(x)}{advice}")
        elif isinstance(entry, slice):
            x = take_slice(x, axis, entry)
            shape.append(x.shape[axis])
            axis += 1
        else:
            x = take_index(x, axis, entry)
    return reshape(x, shape)


def take_index(x: tensor, axis: int, index: Any) -> tensor:
    """The elements at `index` along `axis`, which goes away. A negative index counts back.

    A run-time index that is out of range gives zero, unless assertions are on.
    """
    size = x.shape[axis]
    if isinstance(index, bool) or (isinstance(index, tensor) and index.type is int1):
        raise CompilationError(
            f"an index must be an integer, found {describe(index)}; use tl.where"
        )
    if isinstance(index, tensor):
        if index.shape:
            raise CompilationError(
                f"an index must be a scalar, found {describe(index)}; use tl.gather or tl.where"
            )
        index = expect_scalar_integer(index, "an index")
        if index.dtype.is_int_signed():
            # A narrow type may not hold the size.
            index = cast(index, int32) if index.dtype.primitive_bitwidth < 32 else index
            index = where(index < 0, index + size, index)
        is_inside = cast(index, uint64) < size
        device_assert(is_inside, f"the index is out of range for an axis of size {size}")
    else:
        if not -size <= expect_int(index, "an index") < size:
            raise CompilationError(f"index {index} is out of range for an axis of size {size}")
        index %= size
        if size <= _LARGEST_AXIS_TO_SPLIT and len(x.shape) > 1:
            return _take_by_halving(x, axis, index)
    chosen = where(positions(x.shape, axis) == index, bits_of(x), False)
    return cast(fold([chosen], axis, bitwise_or)[0], x.dtype, bitcast=True)


def _take_by_halving(x: tensor, axis: int, index: int) -> tensor:
    shape = resized(x.shape, axis)
    x = with_padding(move_axis(x, axis, len(shape)))
    while x.shape[-1] > 1:
        x, index = split(reshape(x, *x.shape[:-1], -1, 2))[index % 2], index // 2
    return resize(reshape(x, x.shape[:-1]), shape)


def take_slice(x: tensor, axis: int, bounds: slice) -> tensor:
    parts = [bounds.start, bounds.stop, bounds.step]
    parts = [each if each is None else expect_int(each, "each bound of a slice") for each in parts]
    size = x.shape[axis]
    chosen = range(size)[slice(*parts)]
    if chosen == range(size):
        return x
    if not chosen:
        raise CompilationError(f"the slice selects nothing from an axis of size {size}")
    count, shape = len(chosen), resized(x.shape, axis, len(chosen))
    whole = with_padding(x)
    held = 1 << (count - 1).bit_length()
    pieces = whole.shape[axis] // held
    if chosen.step == 1 and chosen.start % held == 0:
        runs = reshape(whole, resized(whole.shape, axis, pieces, held))
        return resize(take_index(runs, axis, chosen.start // held), shape)
    if chosen.step == pieces and chosen.start < pieces:
        strided = reshape(whole, resized(whole.shape, axis, held, pieces))
        return resize(take_index(strided, axis + 1, chosen.start), shape)
    step = chosen.step if count > 1 else 0
    return pick(x, positions(shape, axis) * step + chosen.start, axis)
