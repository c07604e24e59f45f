"""The operations that name an element's place in a block, or give it another."""

from __future__ import annotations

from tilewright.language.conversion import expand
from tilewright.language.dtypes import int32
from tilewright.language.values import emit, padded_shape, tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tilewright.language.values import Shape


def positions(shape: Shape, axis: int) -> tensor:
    """Each element's index along `axis`, as a block that broadcasts to `shape`."""
    indices = emit("tile.range", (), int32, (shape[axis],))
    return reshape_block(indices, tuple(n if at == axis else 1 for at, n in enumerate(shape)))


def pick(x: tensor, indices: tensor, axis: int) -> tensor:
    """The elements of `x` at `indices` along `axis`. The indices broadcast along other axes."""
    shape = (*x.shape[:axis], indices.shape[axis], *x.shape[axis + 1 :])
    return emit("tile.gather", (x, expand(indices, shape)), x.dtype, shape, f"axis = {axis} : i32")


def reshape_block(x: tensor, shape: Shape) -> tensor:
    return x if shape == x.shape else emit("tile.reshape", [x], x.dtype, shape)


def resize(x: tensor, shape: Shape) -> tensor:
    """Cuts or extends each axis, to a size that rounds up to the same power of two."""
    return x if shape == x.shape else emit("tile.resize", [x], x.dtype, shape)


def with_padding(x: tensor) -> tensor:
    """For an algorithm that halves: `x` with arbitrary elements up to each power of two."""
    return resize(x, padded_shape(x.shape))
