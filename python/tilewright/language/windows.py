"""Block pointers: a window on a strided tensor, which gives pointers and a mask."""

from __future__ import annotations

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.language.constants import must_use_result
from tilewright.language.conversion import cast
from tilewright.language.dtypes import block_type, int1, int32, int64, pointer_type
from tilewright.language.memory import Window
from tilewright.language.operators import is_single_pointer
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


def window(
    parts: Sequence[Any], shape: Shape, checked: Iterable[int], alignment: int | None = None
) -> tuple[tensor, tensor]:
    """The pointers to a block, and whether they lie within the `checked` axes' extents.

    `parts` is the base, the extents, the strides and the starts, as `tile.window` has them.
    """
    base, extents, strides, starts = parts
    axes = ", ".join(map(str, checked))
    properties = f"checked = array<i32{axes and ': '}{axes}>"
    properties += f", alignment = {alignment} : i32" if alignment else ""
    results = tensor("", base.dtype, shape), tensor("", int1, shape)
    ir.builder().define("tile.window", [base, *extents, *strides, *starts], results, properties)
    return results


def as_index(x: tensor) -> tensor:
    """As int32 if its type allows, and else as int64."""
    return cast(x, int32 if x.dtype.get_int_max_value() < 2**31 else int64)


def expect_base(base: Any) -> tensor:
    if not is_single_pointer(base):
        raise CompilationError(f"the base must be a single pointer, found {describe(base)}")
    return base


def per_axis(values: Any, rank: int, what: str) -> tuple[tensor, ...]:
    """One index for each axis."""
    listed = as_tuple(values)
    if len(listed) != rank:
        raise CompilationError(
            f"expected {what} with one entry for each of {rank} axes, found {describe(listed)}"
        )
    return tuple(as_index(expect_scalar_integer(x, f"each entry of {what}")) for x in listed)


class block_pointer(Window):
    """A window on a strided tensor, made by `make_block_ptr`."""

    def __init__(self, parts: tuple[Any, ...], block_shape: Shape) -> None:
        self.parts, self.block_shape = parts, block_shape
        self.dtype = self.type = pointer_type(block_type(parts[0].dtype.element_ty, block_shape))

    def __repr__(self) -> str:
        return f"a block pointer to {self.dtype.element_ty}"

    def elements(self, boundary_check: Any) -> tuple[tensor, tensor]:
        listed = () if boundary_check is None else as_tuple(boundary_check)
        checked = {expect_axis(axis, len(self.block_shape)) for axis in listed}
        return window(self.parts, self.block_shape, sorted(checked))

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
