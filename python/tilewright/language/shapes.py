"""Operations that move the elements of blocks and change none."""

from __future__ import annotations

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.language.combining import fold
from tilewright.language.conversion import bits_of, cast, common_shape, expand
from tilewright.language.debugging import device_assert
from tilewright.language.dtypes import element_count, int32, uint64
from tilewright.language.operators import bitwise_or, where
from tilewright.language.placing import pick, positions, reshape_block
from tilewright.language.values import (
    as_tuple,
    describe,
    emit,
    expect_axis,
    expect_block,
    expect_int,
    expect_integers,
    expect_shape,
    tensor,
    to_tensor,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tilewright.language.values import Shape


def _listed(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The items of `f(x, 2, 4)` and of `f(x, (2, 4))` alike."""
    return as_tuple(arguments[0]) if len(arguments) == 1 else arguments


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with any number of sizes in place of the one at `axis`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast(input: Any, other: Any) -> tuple[tensor, tensor]:
    """Both values, broadcast to one shape."""
    shape = common_shape(input, other)
    return expand(to_tensor(input), shape), expand(to_tensor(other), shape)


def broadcast_to(input: Any, *shape: Any) -> tensor:
    """Repeats axes of size 1, and adds axes on the left, to reach `shape`."""
    return expand(to_tensor(input), expect_shape(_listed(shape)))


def item(input: Any) -> tensor:
    """The only element of a block, as a scalar."""
    x = to_tensor(input)
    if x.numel != 1:
        raise CompilationError(f"expected a single element, found {describe(x)}")
    if not x.shape:
        return x
    return cast(fold([bits_of(x)], None, bitwise_or)[0], x.dtype, bitcast=True)


def reshape(input: Any, *shape: Any, can_reorder: bool = False) -> tensor:
    """The same elements, in row-major order, under another shape. One size may be -1.

    The order is kept even with `can_reorder`.
    """
    x = to_tensor(input)
    sizes = [expect_int(size, "each size in a shape") for size in _listed(shape)]
    if sizes.count(-1) == 1 and 0 not in sizes and x.numel % element_count(sizes) == 0:
        sizes[sizes.index(-1)] = x.numel // -element_count(sizes)
    target = expect_shape(sizes)
    if element_count(target) != x.numel:
        raise CompilationError(
            f"cannot reshape {list(x.shape)}, with {x.numel} elements, "
            f"to {list(target)}, with {element_count(target)}"
        )
    if not target:
        return item(x)
    return reshape_block(x, target) if x.shape else expand(x, target)


def view(input: Any, *shape: Any) -> tensor:
    """An older name for `reshape`."""
    return reshape(input, *shape)


def ravel(x: Any, can_reorder: bool = False) -> tensor:
    """The elements along one axis, in row-major order."""
    return reshape(x, -1)


def expand_dims(input: Any, axis: Any) -> tensor:
    """Adds an axis of size 1 at `axis`, or at each of several. They count in the result."""
    x, listed = to_tensor(input), as_tuple(axis)
    rank = len(x.shape) + len(listed)
    added = {expect_axis(each, rank) for each in listed}
    if len(added) != len(listed):
        raise CompilationError(f"expand_dims needs different axes, found {list(listed)}")
    sizes = iter(x.shape)
    return reshape(x, [1 if at in added else next(sizes) for at in range(rank)])


def unsqueeze(x: Any, dim: int) -> tensor:
    """Adds an axis of size 1, which becomes axis `dim`."""
    return expand_dims(x, expect_int(dim, "an axis"))


def squeeze(x: Any, dim: int) -> tensor:
    """Removes axis `dim`, which must have size 1."""
    x = to_tensor(x)
    axis = expect_axis(dim, len(x.shape))
    if x.shape[axis] != 1:
        raise CompilationError(f"squeeze needs size 1 along axis {axis}, found {describe(x)}")
    return reshape(x, resized(x.shape, axis))


def permute(input: Any, *dims: Any) -> tensor:
    """Reorders the axes: axis `i` of the result is axis `dims[i]` of the input."""
    x = to_tensor(input)
    axes = list(range(len(x.shape)))
    order = [expect_axis(axis, len(axes)) for axis in _listed(dims)]
    if sorted(order) != axes:
        raise CompilationError(f"expected an order of the axes {axes}, found {order}")
    if order == axes:
        return x
    shape = tuple(x.shape[axis] for axis in order)
    properties = f"order = array<i32: {', '.join(map(str, order))}>"
    return emit("tile.transpose", [x], x.dtype, shape, properties)


def trans(input: Any, *dims: Any) -> tensor:
    """Swaps the last two axes. With `dims`, it is `permute`."""
    if dims:
        return permute(input, *dims)
    rank = len(to_tensor(input).shape)
    if rank < 2:
        raise CompilationError(f"trans needs two axes or more, found {describe(input)}")
    return move_axis(input, rank - 1, rank - 2)


def move_axis(x: tensor, source: int, target: int) -> tensor:
    order = list(range(len(x.shape)))
    order.insert(target, order.pop(source))
    return permute(x, order)


def _same_dtype(a: tensor, b: tensor, what: str) -> None:
    if a.dtype is not b.dtype:
        raise CompilationError(f"{what} needs values of one dtype, found {a.dtype} and {b.dtype}")


def join(a: Any, b: Any) -> tensor:
    """Stacks two values, after broadcasting, along a new last axis of size 2."""
    a, b = broadcast(a, b)
    _same_dtype(a, b, "join")
    if not a.shape:
        return where(positions((2,), 0), b, a)
    return emit("tile.join", (a, b), a.dtype, (*a.shape, 2))


def split(a: Any) -> tuple[tensor, tensor]:
    """The two halves of a block whose last axis has size 2, without that axis."""
    x = expect_block(a, "the input of split")
    if x.shape[-1] != 2:
        raise CompilationError(f"split needs a last axis of size 2, found {describe(x)}")
    if len(x.shape) == 1:
        first, second = split(reshape(x, 1, 2))
        return item(first), item(second)
    first, second = (tensor("", x.dtype, x.shape[:-1]) for _ in range(2))
    ir.builder().define("tile.split", [x], [first, second])
    return first, second


def interleave(a: Any, b: Any) -> tensor:
    """Takes elements from `a` and `b` in turn along the last axis, which doubles."""
    pairs = join(a, b)
    return reshape(pairs, *pairs.shape[:-2], -1)


def cat(input: Any, other: Any, can_reorder: bool = False, dim: int = 0) -> tensor:
    """`input` followed by `other` along axis `dim`, the only one where their sizes may differ.

    The order is kept even with `can_reorder`.
    """
    a, b = expect_block(input, "each input of cat"), expect_block(other, "each input of cat")
    _same_dtype(a, b, "cat")
    axis = expect_axis(dim, len(a.shape))
    if len(a.shape) != len(b.shape) or resized(a.shape, axis) != resized(b.shape, axis):
        raise CompilationError(
            f"cat needs shapes that differ only along axis {axis}, "
            f"found {list(a.shape)} and {list(b.shape)}"
        )
    size = a.shape[axis]
    shape = resized(a.shape, axis, size + b.shape[axis])
    if a.shape == b.shape:
        return reshape(move_axis(join(a, b), len(shape), axis), shape)
    at = positions(shape, axis)
    return where(at < size, pick(a, at, axis), pick(b, at - size, axis))


def gather(src: Any, index: Any, axis: int) -> tensor:
    """Picks along `axis`: in two dimensions with axis 1, `result[i, j] = src[i, index[i, j]]`.

    The two shapes differ only along `axis`, and each index must be in range, which the simulator
    checks.
    """
    x, indices = expect_block(src, "the source of gather"), expect_integers(index, "an index")
    axis = expect_axis(axis, len(x.shape))
    if len(x.shape) != len(indices.shape) or resized(x.shape, axis) != resized(indices.shape, axis):
        raise CompilationError(
            f"gather needs shapes that differ only along axis {axis}, "
            f"found {list(x.shape)} and {list(indices.shape)}"
        )
    if ir.builder().options.debug:
        is_inside = cast(indices, uint64) < x.shape[axis]
        device_assert(is_inside, f"an index is out of range for an axis of size {x.shape[axis]}")
    return pick(x, cast(indices, int32), axis)


def flip(x: Any, dim: int | None = None) -> tensor:
    """Reverses the elements along `dim`, by default the last axis."""
    x = expect_block(x, "the input of flip")
    axis = expect_axis(-1 if dim is None else dim, len(x.shape))
    return pick(x, x.shape[axis] - 1 - positions(x.shape, axis), axis)
