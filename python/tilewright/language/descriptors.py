"""Tensor descriptors: an aligned, strided tensor that is read and written a block at a time."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.language import atomics, dtypes, memory
from tilewright.language.conversion import bits_of, cast
from tilewright.language.math import isfinite
from tilewright.language.operators import where
from tilewright.language.values import (
    Composite,
    describe,
    expect_block,
    expect_integers,
    expect_shape,
    ir_type_of,
    tensor,
)
from tilewright.language.windows import as_index, expect_base, per_axis, window

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

    from tilewright.language.values import Shape

_ALIGNMENT_BYTES = 16
_MAX_RANK = 5
_TF32_DROPPED_BITS = 13


def _nearest_tf32(x: tensor) -> tensor:
    """Ties go to the even one."""
    bits, step = bits_of(x), 1 << _TF32_DROPPED_BITS
    rounded = (bits + ((bits >> _TF32_DROPPED_BITS) & 1) + (step // 2 - 1)) & -step
    return where(isfinite(x), cast(rounded, x.dtype, bitcast=True), x)


class tensor_descriptor(Composite):
    """A tensor in global memory that is accessed in blocks of `block_shape`.

    It comes from `make_tensor_descriptor`, or from a `TensorDescriptor` passed by the host, and
    has the tensor's `dtype`, `shape` and `strides`. Elements outside the shape are read as padding
    and are not written.
    """

    def __init__(self, parts: tuple[Any, ...], type: dtypes.descriptor_type) -> None:
        self.parts, self.type = parts, type
        self.dtype, self.block_shape = type.element_ty, type.block_shape
        self.block_type = type.block_type
        self._padding = memory.padding_value(type.padding, parts[0])

    def __repr__(self) -> str:
        rounding = " and rounded to tf32" * self.type.round_f32_to_tf32
        return f"a descriptor of {self.block_type} blocks padded with {self._padding}{rounding}"

    @property
    def shape(self) -> tuple[tensor, ...]:
        return self.parts[1]

    @property
    def strides(self) -> tuple[tensor, ...]:
        return self.parts[2]

    def _elements(self, starts: Sequence[tensor], shape: Shape) -> tuple[tensor, tensor]:
        return window((*self.parts, starts), shape, range(len(shape)), _ALIGNMENT_BYTES)

    def _block_at(self, offsets: Any) -> tuple[tensor, tensor]:
        shape = self.block_shape
        return self._elements(per_axis(offsets, len(shape), "offsets"), shape)

    def _rows_at(self, rows: Any, column: Any) -> tuple[tensor, tensor]:
        rows = expect_integers(expect_block(rows, "the row offsets"), "the row offsets")
        if len(rows.shape) != 1 or self.block_shape[:-1] != (1,):
            raise CompilationError(
                "expected row offsets with one axis and a descriptor with blocks of one row, "
                f"found {describe(rows)} and {self}"
            )
        shape = (rows.shape[0], self.block_shape[1])
        return self._elements([as_index(rows), *per_axis(column, 1, "the column offset")], shape)

    def _read(self, pointers: tensor, mask: Any) -> tensor:
        block = memory.load(pointers, mask, self._padding)
        return _nearest_tf32(block) if self.type.round_f32_to_tf32 else block

    def _write(self, write: Callable[..., Any], offsets: Any, value: Any) -> None:
        pointers, mask = self._block_at(offsets)
        write(pointers, value, mask)

    def load(self, offsets: Any) -> tensor:
        """The block whose first element is at `offsets`."""
        return self._read(*self._block_at(offsets))

    def store(self, offsets: Any, value: Any) -> None:
        """Writes `value`, converted to `dtype`, to the block at `offsets`."""
        self._write(memory.store, offsets, value)

    def gather(self, x_offsets: Any, y_offset: Any) -> tensor:
        """One block, which must be a single row, from each of the rows `x_offsets`."""
        return self._read(*self._rows_at(x_offsets, y_offset))

    def scatter(self, value: Any, x_offsets: Any, y_offset: Any) -> None:
        """Writes the rows of `value` to where `gather` would read them."""
        pointers, mask = self._rows_at(x_offsets, y_offset)
        memory.store(pointers, value, mask)

    def _update(self, update: Callable[..., tensor], offsets: Any, value: Any) -> None:
        self._write(lambda *operands: update(*operands, sem="relaxed"), offsets, value)

    def atomic_add(self, offsets: Any, value: Any) -> None:
        """Adds `value` to the block at `offsets`, each element atomically."""
        self._update(atomics.atomic_add, offsets, value)

    def atomic_min(self, offsets: Any, value: Any) -> None:
        """Like `atomic_add`, with the minimum."""
        self._update(atomics.atomic_min, offsets, value)

    def atomic_max(self, offsets: Any, value: Any) -> None:
        """Like `atomic_add`, with the maximum."""
        self._update(atomics.atomic_max, offsets, value)

    def atomic_and(self, offsets: Any, value: Any) -> None:
        """Like `atomic_add`, with `&`."""
        self._update(atomics.atomic_and, offsets, value)

    def atomic_or(self, offsets: Any, value: Any) -> None:
        """Like `atomic_add`, with `|`."""
        self._update(atomics.atomic_or, offsets, value)

    def atomic_xor(self, offsets: Any, value: Any) -> None:
        """Like `atomic_add`, with `^`."""
        self._update(atomics.atomic_xor, offsets, value)


def make_tensor_descriptor(
    base: Any, shape: Any, strides: Any, block_shape: Any, padding_option: str = "zero"
) -> tensor_descriptor:
    """Describes the tensor at `base`, which has one to five axes, for access in blocks.

    The last stride must be 1. The base and the other strides must be multiples of 16 bytes.
    `padding_option` is "zero" or "nan".
    """
    element = expect_base(base).dtype.element_ty
    kind = dtypes.descriptor_type(element, expect_shape(block_shape), padding_option or "zero")
    return descriptor_of_type(kind, base, shape, strides)


def descriptor_of_type(
    kind: dtypes.descriptor_type, base: tensor, shape: Any, strides: Any
) -> tensor_descriptor:
    ir_type_of(base.dtype, expect_shape(kind.block_shape))
    rank = len(kind.block_shape)
    if not 1 <= rank <= _MAX_RANK:
        raise CompilationError(f"a descriptor has 1 to {_MAX_RANK} axes, found {rank}")
    extents = per_axis(shape, rank, "shape")
    strides = tuple(cast(each, dtypes.int64) for each in per_axis(strides, rank, "strides"))
    if strides[-1].known not in (None, 1):
        raise CompilationError(f"a descriptor's last stride must be 1, found {strides[-1].known}")
    for stride in strides[:-1]:
        if (stride.known or 0) * base.dtype.element_ty.itemsize % _ALIGNMENT_BYTES:
            raise CompilationError(
                f"a descriptor's strides must be multiples of {_ALIGNMENT_BYTES} bytes, "
                f"found {stride.known} elements of {base.dtype.element_ty}"
            )
    return tensor_descriptor((base, extents, strides), kind)


def _expect_descriptor(value: Any) -> tensor_descriptor:
    if not isinstance(value, tensor_descriptor):
        raise CompilationError(f"expected a tensor descriptor, found {describe(value)}")
    return value


def load_tensor_descriptor(desc: tensor_descriptor, offsets: Any) -> tensor:
    """The same as `desc.load(offsets)`."""
    return _expect_descriptor(desc).load(offsets)


def store_tensor_descriptor(desc: tensor_descriptor, offsets: Any, value: Any) -> None:
    """The same as `desc.store(offsets, value)`."""
    _expect_descriptor(desc).store(offsets, value)
