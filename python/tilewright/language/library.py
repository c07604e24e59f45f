"""Functions that are written in the language itself."""

from __future__ import annotations

from tilewright.ir.function import KernelFunction
from tilewright.language import math, reductions
from tilewright.language.dtypes import float32
from tilewright.language.operators import minimum
from tilewright.language.values import tensor, to_tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tilewright.language.constants import Function


def jit(fn: Function) -> Function:
    """Makes a helper, while editors go on seeing the function's own signature."""
    return KernelFunction(fn)  # type: ignore[return-value]


@jit
def cdiv(x: Any, div: Any) -> Any:
    """`(x + div - 1) // div`: for positive integers, the quotient rounded up."""
    return (x + (div - 1)) // div


@jit
def sigmoid(x: Any) -> tensor:
    """`1 / (1 + exp(-x))`."""
    x = to_tensor(x)
    if x.dtype.is_floating() and x.dtype.primitive_bitwidth < 32:
        return sigmoid(x.to(float32)).to(x.dtype)
    return 1 / (1 + math.exp(-x))


@jit
def softmax(
    x: tensor, dim: int | None = None, keep_dims: bool | None = None, ieee_rounding: bool = False
) -> tensor:
    """The softmax along `dim`, which is axis 0 by default. 16-bit floats become float32.

    The result has the shape of `x`, whatever `keep_dims` is.
    """
    weights = math.exp(x - reductions.max(x, dim or 0, keep_dims=len(x.shape) > 1))
    total = reductions.sum(weights, dim or 0, keep_dims=len(x.shape) > 1)
    return math.fdiv(weights, total, ieee_rounding)


@jit
def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> tuple[tensor, tensor]:
    """Maps (i, j) in a row-major walk of a grid to a walk down bands of `size_g` rows.

    Programs that run together then work on nearby tiles, and share operands in the L2 cache.
    """
    band, step = (i * size_j + j) // (size_g * size_j), (i * size_j + j) % (size_g * size_j)
    height = minimum(size_i - band * size_g, size_g)
    return band * size_g + step % height, step // height
