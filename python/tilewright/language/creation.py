"""A program's place in the grid, and new blocks."""

from __future__ import annotations

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.language import dtypes
from tilewright.language.conversion import coerce
from tilewright.language.dtypes import int32
from tilewright.language.shapes import item
from tilewright.language.values import (
    describe,
    emit,
    expect_dtype,
    expect_int,
    expect_shape,
    fits,
    tensor,
    to_tensor,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence


def _grid(name: str, axis: int) -> tensor:
    axis = expect_int(axis, "a grid axis")
    if axis not in (0, 1, 2):
        raise CompilationError(f"a grid axis must be 0, 1 or 2, found {axis}")
    return emit(name, (), int32, (), f"axis = {axis} : i32")


def program_id(axis: int) -> tensor:
    """This program's position along axis 0, 1 or 2 of the grid, as int32."""
    return _grid("tile.program_id", axis)


def num_programs(axis: int) -> tensor:
    """The size of the grid along axis 0, 1 or 2, as int32."""
    count = _grid("tile.num_programs", axis)
    ir.builder().positive.add(count.handle)
    return count


def arange(start: int, end: int) -> tensor:
    """The int32 block `start, start + 1, ..., end - 1`. The bounds are compile-time integers."""
    start, end = (expect_int(bound, "each bound of arange") for bound in (start, end))
    if start >= end:
        raise CompilationError(f"arange needs start < end, found {start} and {end}")
    indices = emit("tile.range", (), int32, (end - start,))
    if not (fits(start, int32) and fits(end - 1, int32)):
        raise CompilationError(f"the bounds of arange must fit in int32, found {start} and {end}")
    return indices + start if start else indices


def full(shape: Sequence[int], value: Any, dtype: dtypes.dtype) -> tensor:
    """A block with `value`, a number or a scalar, in every element. Shape `[]` gives a scalar."""
    if isinstance(value, tensor):
        if value.numel != 1:
            raise CompilationError(f"full needs a single value, found {describe(value)}")
        value = item(value)
    return coerce(value, expect_dtype(dtype), expect_shape(shape))


def zeros(shape: Sequence[int], dtype: dtypes.dtype) -> tensor:
    """A block of zeros."""
    return full(shape, 0, dtype)


def zeros_like(input: Any) -> tensor:
    """Zeros with the shape and the dtype of `input`."""
    model = to_tensor(input)
    return zeros(model.shape, model.dtype)
