"""Block pointers: a window on a strided tensor, which expands to pointers and a mask."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.language.constants import must_use_result
from tilewright.language.conversion import cast, expand
from tilewright.language.dtypes import block_type, int32, int64, pointer_type
from tilewright.language.memory import Window
from tilewright.language.operators import is_single_pointer
from tilewright.language.padding import positions
from tilewright.language.values import (
    as_tuple,
    describe,
    expect_axis,
    expect_int,
    expect_scalar_integer,
    expect_shape,
    ir_type_of,
    tensor,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable, Sequence

    from tilewright.language.values import Shape


def addresses(
    base: tensor,
    extents: Sequence[tensor],
    strides: Sequence[tensor],
    indices: Sequence[tensor],
    shape: Shape,
    checked: Iterable[int],
) -> tuple[tensor, tensor | None]:
    """The pointers to `indices`, and whether they lie within the `checked` axes' extents.

    The compiler recognises this form, and may give the access to the copy engine.
    """
    distance, mask = None, None
    for index, stride in zip(indices, strides):
        term = cast(index, int64) if stride.known == 1 else cast(index, int64) * stride
        distance = term if distance is None else distance + term
    for axis in checked:
        inside = (indices[axis] >= 0) & (indices[axis] < extents[axis])
        mask = inside if mask is None else mask & inside
    return expand(base + distance, shape), mask


def window(offsets: Sequence[tensor], shape: Shape) -> list[tensor]:
    """Along each axis, the indices of the block of `shape` that starts at `offsets`."""
    return [offset + positions(shape, axis) for axis, offset in enumerate(offsets)]


def expect_base(base: Any) -> tensor:
    if not is_single_pointer(base):
        raise CompilationError(f"the base must be a single pointer, found {describe(base)}")
    return base


def per_axis(values: Any, rank: int, what: str) -> tuple[tensor, ...]:
    """One integer for each axis, as int32 if its type allows and else as int64."""
    listed = as_tuple(values)
    if len(listed) != rank:
        raise CompilationError(
            f"expected {what} with one entry for each of {rank} axes, found {describe(listed)}"
        )
    scalars = [expect_scalar_integer(each, f"each entry of {what}") for each in listed]
    return tuple(cast(x, int32 if x.dtype.get_int_max_value() < 2**31 else int64) for x in scalars)


class block_pointer(Window):
    """A window on a strided tensor, made by `make_block_ptr`."""

    def __init__(self, parts: tuple[Any, ...], block_shape: Shape) -> None:
        self.parts, self.block_shape = parts, block_shape
        self.dtype = self.type = pointer_type(block_type(parts[0].dtype.element_ty, block_shape))

    def __repr__(self) -> str:
        return f"a block pointer to {self.dtype.element_ty}"

    def elements(self, boundary_check: Any) -> tuple[tensor, tensor | None]:
        base, extents, strides, offsets = self.parts
        listed = () if boundary_check is None else as_tuple(boundary_check)
        checked = sorted({expect_axis(axis, len(offsets)) for axis in listed})
        indices = window(offsets, self.block_shape)
        return addresses(base, extents, strides, indices, self.block_shape, checked)

    @must_use_result
    def advance(self, offsets: Any) -> block_pointer:
        """The same as `tl.advance(self, offsets)`."""
        return advance(self, offsets)


def make_block_ptr(
    base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any
) -> block_pointer:
    """A window of `block_shape` at `offsets` in the tensor at `base`, for `load` and `store`.

    `shape`, `strides` and `offsets` count elements and have one integer for each axis. `order`
    lists the axes from the smallest stride up, and is only a hint.
    """
    base, block_shape = expect_base(base), expect_shape(block_shape)
    ir_type_of(base.dtype, block_shape)
    rank = len(block_shape)
    axes = [expect_int(axis, "each entry of order") for axis in as_tuple(order)]
    if not rank or sorted(axes) != list(range(rank)):
        raise CompilationError(f"order must list each of the {rank} axes once, found {axes}")
    extents = tuple(cast(each, int64) for each in per_axis(shape, rank, "shape"))
    strides = tuple(cast(each, int64) for each in per_axis(strides, rank, "strides"))
    return block_pointer((base, extents, strides, per_axis(offsets, rank, "offsets")), block_shape)


@must_use_result
def advance(base: block_pointer, offsets: Any) -> block_pointer:
    """A new block pointer, `offsets` elements further along each axis. `base` does not change."""
    if not isinstance(base, block_pointer):
        raise CompilationError(f"advance needs a block pointer, found {describe(base)}")
    *fixed, old = base.parts
    steps = per_axis(offsets, len(old), "offsets")
    moved = tuple(at if step.known == 0 else at + step for at, step in zip(old, steps))
    return base.with_parts((*fixed, moved))
