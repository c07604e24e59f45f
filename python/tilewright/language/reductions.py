"""The common reductions and scans."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.language import dtypes
from tilewright.language.combining import associative_scan, fold
from tilewright.language.conversion import cast
from tilewright.language.dtypes import float32, int32, uint32
from tilewright.language.memory import mask_of
from tilewright.language.operators import (
    add,
    bitwise_or,
    bitwise_xor,
    extreme,
    mul,
    where,
)
from tilewright.language.placing import positions
from tilewright.language.shapes import reshape, resized
from tilewright.language.values import (
    describe,
    emit,
    expect_axis,
    expect_block,
    expect_integers,
    expect_shape,
    tensor,
    to_tensor,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def _fold(x: tensor, axis: int | None, combine: Callable[..., Any], keep_dims: bool) -> tensor:
    if x.dtype.is_ptr():
        raise CompilationError(f"expected numbers to reduce, found {describe(x)}")
    if not x.shape and axis is None:
        return x
    return fold([expect_block(x, "the input")], axis, combine, keep_dims)[0]


def _accumulate(
    input: Any, dtype: dtypes.dtype | None, combine: Callable[[tensor], tensor]
) -> tensor:
    """Applies a sum or a product whose terms and result have `dtype`, or else its default."""
    x = to_tensor(input)
    if dtype is None and x.dtype.is_int() and x.dtype.primitive_bitwidth < 32:
        dtype = int32 if x.dtype.is_int_signed() else uint32
    x = x if dtype is None else cast(x, dtype)
    return cast(combine(_widened(x) if x.dtype.is_floating() else x), x.dtype)


def sum(
    input: Any, axis: int | None = None, keep_dims: bool = False, dtype: dtypes.dtype | None = None
) -> tensor:
    """The sum along `axis`, or of all elements, each converted to `dtype`.

    By default a float keeps its type, and an integer narrower than 32 bits widens to int32 or
    uint32. Narrow floats are added in float32, and the total is rounded once.
    """
    return _accumulate(input, dtype, lambda x: _fold(x, axis, add, keep_dims))


def xor_sum(input: Any, axis: int | None = None, keep_dims: bool = False) -> tensor:
    """The exclusive or of the integers along `axis`, or of all of them."""
    return _fold(expect_integers(input, "the input"), axis, bitwise_xor, keep_dims)


def reduce_or(input: Any, axis: int | None = None, keep_dims: bool = False) -> tensor:
    """The bitwise or of the integers along `axis`, or of all of them."""
    return _fold(expect_integers(input, "the input"), axis, bitwise_or, keep_dims)


def _extreme(which: str, x: tensor, axis: int | None, keep_dims: bool) -> tensor:
    if isinstance(axis, float) or (isinstance(axis, tensor) and axis.type is not int32):
        raise CompilationError(
            f"tl.{which} reduces along an axis, found {describe(axis)}; "
            f"to compare two values, use tl.{which}imum"
        )
    return _fold(x, axis, lambda a, b: extreme(which, a, b), keep_dims)


def _widened(x: tensor) -> tensor:
    if x.dtype.primitive_bitwidth >= 32:
        return x
    return cast(x, float32 if x.dtype.is_floating() else int32)


def _extreme_and_index(
    which: str, input: Any, axis: int | None, keep_dims: bool
) -> tuple[tensor, tensor]:
    # One reduction of (value, index) pairs would leave threads in disagreement around a NaN.
    x = expect_block(input, "the input")
    if axis is None:
        x, axis, shape = reshape(x, -1), 0, (1,) * len(x.shape) * bool(keep_dims)
    else:
        axis = expect_axis(axis, len(x.shape))
        shape = resized(x.shape, axis, *[1] * bool(keep_dims))
    wide, size = _widened(x), x.shape[axis]
    keep = len(x.shape) > 1
    best = _extreme(which, wide, axis, keep)
    first = _extreme("min", where(wide == best, positions(x.shape, axis), size), axis, False)
    return cast(reshape(best, shape), x.dtype), reshape(where(first == size, 0, first), shape)


def max(
    input: Any,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    """The largest element along `axis`, or of all. A NaN is skipped unless there is nothing else.

    Types narrower than 32 bits widen to float32 or int32. With `return_indices`, the result is
    the pair of the value and its `argmax`, and the value keeps its type.
    """
    if return_indices:
        return _extreme_and_index("max", input, axis, keep_dims)
    return _extreme("max", _widened(to_tensor(input)), axis, keep_dims)


def min(
    input: Any,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    """The smallest element along `axis`, or of all. The rules are those of `max`."""
    if return_indices:
        return _extreme_and_index("min", input, axis, keep_dims)
    return _extreme("min", _widened(to_tensor(input)), axis, keep_dims)


def argmax(
    input: Any, axis: int | None, tie_break_left: bool = True, keep_dims: bool = False
) -> tensor:
    """The int32 index of the first largest element along `axis`. NaNs are skipped."""
    return _extreme_and_index("max", input, axis, keep_dims)[1]


def argmin(
    input: Any, axis: int | None, tie_break_left: bool = True, keep_dims: bool = False
) -> tensor:
    """The int32 index of the first smallest element along `axis`. NaNs are skipped."""
    return _extreme_and_index("min", input, axis, keep_dims)[1]


def cumsum(
    input: Any, axis: int = 0, reverse: bool = False, dtype: dtypes.dtype | None = None
) -> tensor:
    """The running sum along `axis`. Types and rounding are as for `sum`."""
    return _accumulate(input, dtype, lambda x: associative_scan(x, axis, add, reverse))


def cumprod(
    input: Any, axis: int = 0, reverse: bool = False, dtype: dtypes.dtype | None = None
) -> tensor:
    """The running product along `axis`. Types and rounding are as for `sum`."""
    return _accumulate(input, dtype, lambda x: associative_scan(x, axis, mul, reverse))


def histogram(input: Any, num_bins: int, mask: Any = None) -> tensor:
    """The int32 counts of the elements equal to 0, 1, ..., `num_bins - 1`.

    Other values, and elements where `mask` is false, count nowhere.
    """
    x = expect_integers(expect_block(input, "the input"), "the input")
    bins = expect_shape([num_bins])
    counts = mask_of(mask, x.shape)
    if x.dtype.primitive_bitwidth > 32:
        counts = counts & (x >> 31 == 0)
    operands = [reshape(each, -1) for each in (cast(x, int32), counts)]
    return emit("tile.histogram", operands, int32, bins)
