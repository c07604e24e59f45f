"""`triton.tools.ragged_tma`: descriptors of a tensor that is cut into slices of unequal length.

Such a descriptor has two more axes in front, which libraries count on. The functions here need
neither: they describe the one slice anew, which the compiler can then give to TMA.
"""

# In a jit function a constexpr is its value.
# mypy: disable-error-code="assignment, operator"

from __future__ import annotations

from typing import Any, Sequence

from tilewright import language as tl
from tilewright.compat.functions import jit
from tilewright.tools import TensorDescriptor

_MAX_RANK = 3
_MAX_ROWS = 2**30
_END = tl.constexpr(_MAX_ROWS)


def create_ragged_descriptor(
    T: Any, block_shape: Sequence[int], ragged_dim: int = 0
) -> TensorDescriptor:
    """Describes `T`, whose slices lie one after another along the axis `ragged_dim`."""
    shape, strides, rank = list(T.shape), list(T.stride()), len(T.shape)
    if not 2 <= rank <= _MAX_RANK or len(block_shape) != rank:
        raise ValueError(
            f"expected a tensor of 2 or {_MAX_RANK} axes and a block of as many, found the shapes "
            f"{shape} and {list(block_shape)}"
        )
    if not -rank <= ragged_dim < rank or ragged_dim % rank == rank - 1:
        raise ValueError(f"ragged_dim must be an axis other than the last, found {ragged_dim}")
    if shape[ragged_dim] > _MAX_ROWS:
        raise ValueError(f"the ragged axis has at most 2**30 rows, found {shape[ragged_dim]}")
    shape[ragged_dim], step = _MAX_ROWS, strides[ragged_dim]
    front = [2**31 - 1] * 2
    return TensorDescriptor(T, front + shape, [-step, step, *strides], [1, 1, *block_shape])


@jit
def to_ragged_indices(slice_off: Any, slice_size: Any, row: Any) -> Any:
    """The offsets along the two front axes and the ragged one, whose end is then the slice's."""
    return _END, slice_off + slice_size, _END - slice_size + row


@jit
def _slice(ragged: Any, start: Any, size: Any, rank: tl.constexpr, axis: tl.constexpr) -> Any:
    tl.static_assert(len(ragged.shape) == rank + 2, "expected a ragged descriptor of this rank")
    at: tl.constexpr = axis % rank
    shape, strides = ragged.shape[2:], ragged.strides[2:]
    base = ragged.parts[0] + start * strides[at]
    extents = (*shape[:at], size, *shape[at + 1 :])
    return tl.make_tensor_descriptor(base, extents, strides, ragged.block_shape[2:])


@jit
def load_ragged(
    TMA: Any, slice_off: Any, slice_size: Any, coords: Any, ragged_dim: tl.constexpr = 0
) -> Any:
    """The block at `coords` of the `slice_size` rows from `slice_off` on. Outside them it is 0."""
    return _slice(TMA, slice_off, slice_size, len(coords), ragged_dim).load(coords)


@jit
def store_ragged(
    TMA: Any, slice_off: Any, slice_size: Any, coords: Any, data: Any, ragged_dim: tl.constexpr = 0
) -> None:
    """Writes where `load_ragged` reads, and nothing outside the slice."""
    _slice(TMA, slice_off, slice_size, len(coords), ragged_dim).store(coords, data)


@jit
def atomic_add_ragged(
    TMA: Any, slice_off: Any, slice_size: Any, coords: Any, data: Any, ragged_dim: tl.constexpr = 0
) -> None:
    """Like `store_ragged`, but adds."""
    _slice(TMA, slice_off, slice_size, len(coords), ragged_dim).atomic_add(coords, data)
