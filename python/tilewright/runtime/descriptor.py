"""Tensor descriptors that are made on the host and passed to a kernel."""

from __future__ import annotations

from tilewright.runtime import arrays

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

MAX_RANK = 5
ALIGNMENT = 16


class TensorDescriptor:
    """A strided view of `base`, which a kernel loads and stores in blocks of `block_shape`.

    `strides` count elements. The last is 1, and the base and the other strides are multiples of
    16 bytes. A load outside `shape` gives `padding`, "zero" or "nan"; a store there is dropped.
    With `round_f32_to_tf32`, a load rounds its float32 elements to the nearest TF32 value.
    A configuration's `pre_hook` may set `block_shape` before each launch.
    """

    def __init__(
        self,
        base: Any,
        shape: Sequence[int],
        strides: Sequence[int],
        block_shape: Sequence[int],
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
    ) -> None:
        self.base, self.shape, self.strides = base, shape, strides
        self.block_shape, self.padding = block_shape, padding
        self.round_f32_to_tf32 = round_f32_to_tf32
        self._validate()

    @staticmethod
    def from_tensor(
        tensor: Any,
        block_shape: Sequence[int],
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
    ) -> TensorDescriptor:
        """Describes the whole of a tensor."""
        if hasattr(tensor, "stride"):
            strides = tensor.stride()
        else:
            strides = [stride // tensor.itemsize for stride in tensor.strides]
        return TensorDescriptor(
            tensor, tensor.shape, strides, block_shape, padding, round_f32_to_tf32
        )

    def __repr__(self) -> str:
        return (
            f"TensorDescriptor(shape={list(self.shape)}, strides={list(self.strides)}, "
            f"block_shape={list(self.block_shape)}, padding={self.padding!r})"
        )

    def _validate(self) -> None:
        def require(condition: bool, rule: str) -> None:
            if not condition:
                raise ValueError(f"a tensor descriptor needs {rule}, found {self!r}")

        rank = len(self.shape)
        require(1 <= rank <= MAX_RANK, f"1 to {MAX_RANK} axes")
        require(len(self.strides) == len(self.block_shape) == rank, "a stride and a size per axis")
        require(self.strides[-1] == 1, "a last stride of 1")
        require(all(size > 0 for size in self.shape), "a positive shape")
        require(all(size > 0 for size in self.block_shape), "a positive block shape")
        require(self.padding in ("zero", "nan"), 'a padding of "zero" or "nan"')

        address, element = arrays.address_and_dtype(self.base)
        require(address % ALIGNMENT == 0, f"a base that is aligned to {ALIGNMENT} bytes")
        require(
            all(stride * element.itemsize % ALIGNMENT == 0 for stride in self.strides[:-1]),
            f"strides that are multiples of {ALIGNMENT} bytes",
        )
        require(self.padding == "zero" or element.is_floating(), "floats to pad with NaN")
        require(not self.round_f32_to_tf32 or element.is_fp32(), "float32 to round to TF32")
