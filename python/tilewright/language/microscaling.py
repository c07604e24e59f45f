"""Matrix products of blocks in the Open Compute Project's microscaling formats."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.language import dtypes
from tilewright.language.conversion import cast
from tilewright.language.dtypes import bfloat16, float16, float32, uint8
from tilewright.language.matmul import accumulator, product_shape
from tilewright.language.values import describe, emit, expect_block, expect_choice, tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tilewright.language.values import Shape

_FORMATS = {
    "e2m1": uint8,
    "e4m3": dtypes.float8e4nv,
    "e5m2": dtypes.float8e5,
    "bf16": bfloat16,
    "fp16": float16,
}


def _elements(operand: Any, format: str, k_pack: bool, axis_of_k: int) -> tuple[tensor, Shape]:
    """The operand with its format's dtype, and the shape that it has once it is unpacked."""
    block = expect_block(operand, "each operand of dot_scaled")
    element = expect_choice(format, _FORMATS, "a format")
    is_raw = block.dtype.is_int() and block.dtype.primitive_bitwidth == element.primitive_bitwidth
    if block.dtype is not element and not is_raw:
        raise CompilationError(f"format {format} needs {element} or its bits, found {block.dtype}")
    if format != "e2m1" and not k_pack:
        raise CompilationError(f"only e2m1 can be packed along M or N, found {format}")
    shape = list(block.shape)
    if len(shape) < 2:
        raise CompilationError(f"dot_scaled needs matrices, found {describe(block)}")
    if format == "e2m1":
        shape[axis_of_k if k_pack else -3 - axis_of_k] *= 2
    return cast(block, element, bitcast=True), (*shape,)


def _scale(scale: Any, rows: Shape, k: int) -> list[tensor]:
    if scale is None:
        return []
    scale = expect_block(scale, "a scale")
    is_exponent = scale.dtype.is_int() and scale.dtype.primitive_bitwidth == 8
    if not is_exponent and scale.dtype is not dtypes.float8e4nv:
        raise CompilationError(f"a scale must be uint8 or float8e4nv, found {describe(scale)}")
    group = 32 if is_exponent else 16
    if k % group or scale.shape != (*rows, k // group):
        raise CompilationError(
            f"expected one scale for each {group} elements along K, of shape "
            f"{[*rows, k // group]}, found {list(scale.shape)}"
        )
    return [scale]


def dot_scaled(
    lhs: Any,
    lhs_scale: Any,
    lhs_format: str,
    rhs: Any,
    rhs_scale: Any,
    rhs_format: str,
    acc: Any = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: dtypes.dtype = float32,
) -> tensor:
    """The float32 matrix product of two microscaled blocks, plus `acc`.

    A format is "e2m1", "e4m3", "e5m2", "bf16" or "fp16". "e2m1" packs two elements in a byte, the
    first in the low bits, along K or, without `k_pack`, along the other axis. A scale is None, or
    has shape (M, K / 32) or (N, K / 32) and holds uint8 exponents; float8e4nv scales cover 16
    elements each. `fast_math` ignores that exponent 255 means NaN. The operands are decoded to
    bfloat16, or to float16 if either is in that format.
    """
    if out_dtype is not float32:
        raise CompilationError(f"dot_scaled gives only float32, found {describe(out_dtype)}")
    a, a_shape = _elements(lhs, lhs_format, lhs_k_pack, axis_of_k=-1)
    b, b_shape = _elements(rhs, rhs_format, rhs_k_pack, axis_of_k=-2)
    shape, k = product_shape(a_shape, b_shape), a_shape[-1]
    a_scale = _scale(lhs_scale, shape[:-1], k)
    b_scale = _scale(rhs_scale, (*shape[:-2], shape[-1]), k)
    operands = [a, b, accumulator(acc, shape, float32, float32), *a_scale, *b_scale]
    flags = {"packsAAcross": not lhs_k_pack, "packsBAcross": not rhs_k_pack, "fastMath": fast_math}
    properties = [f"operandSegmentSizes = array<i32: 1, 1, 1, {len(a_scale)}, {len(b_scale)}>"]
    properties += [name for name, is_set in flags.items() if is_set]
    return emit("tile.scaled_dot", operands, float32, shape, ", ".join(properties))
