"""Matrix products."""

from __future__ import annotations

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.language import dtypes
from tilewright.language.conversion import cast
from tilewright.language.dtypes import bfloat16, float16, float32, float64, int8, int32
from tilewright.language.shapes import reshape
from tilewright.language.values import (
    constant,
    describe,
    emit,
    expect_block,
    expect_choice,
    expect_dtype,
    expect_int,
    tensor,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tilewright.language.values import Shape

_PRECISIONS = {name: name for name in ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")}
# As in cuBLAS by default. A sum of this many positive products comes out about 0.1% too small.
_DEFAULT_IMPRECISE_TERMS = 128
# The narrow sum has 14 bits, so whoever allows it this many terms has no limit in mind.
_UNLIMITED_TERMS = 1 << 14


def dot(
    input: Any,
    other: Any,
    acc: Any = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: dtypes.dtype | None = None,
) -> tensor:
    """The matrix product of an (M, K) and a (K, N) block, plus `acc`. Leading axes are batches.

    The operands have one dtype, except that 8-bit floats may mix. The result is int32 for int8,
    float64 for float64, and else float32; `out_dtype=tl.float16`, or such an `acc`, rounds it.

    `input_precision` says how float32 is multiplied. "tf32" keeps 10 bits of each mantissa and is
    the fastest; "tf32x3", "bf16x3" and "bf16x6" add up several products for more bits; "ieee"
    keeps them all. The default is `TILEWRIGHT_F32_DEFAULT` or `TRITON_F32_DEFAULT` if set, else
    "ieee" if `allow_tf32` is false, else "tf32".

    Hopper's tensor cores add products of 8-bit floats with only 14 bits. Such a sum has at most
    `max_num_imprecise_acc` terms (by default 128, and at least 32), and is then added to `acc` in
    float32. From 16,384 on, `acc` itself is that sum: this is faster, but a long one can come out
    a quarter too small.
    """
    a, b = expect_block(input, "each operand of dot"), expect_block(other, "each operand of dot")
    if a.dtype.is_fp8() and b.dtype.is_fp8() and dtypes.float8e4b15 in (a.dtype, b.dtype):
        a, b = cast(a, float16), cast(b, float16)
    shape = product_shape(a.shape, b.shape)
    wanted = expect_dtype(out_dtype or getattr(acc, "dtype", float32))
    wide, result = _result_types(a.dtype, b.dtype, wanted)
    acc = accumulator(acc, shape, wide, result)
    if input_precision is not None and allow_tf32 is not None:
        raise CompilationError("give dot input_precision or allow_tf32, not both")
    default = "tf32" if allow_tf32 is None or allow_tf32 else "ieee"
    precision = input_precision or ir.builder().options.dot_precision or default
    precision = precision.lower() if isinstance(precision, str) else precision
    precision = expect_choice(precision, _PRECISIONS, "input_precision")

    properties = f"precision = #tile.precision<{precision}>" if a.dtype is float32 else ""
    if a.dtype.is_fp8():
        properties = _imprecise_terms(max_num_imprecise_acc)
    return cast(emit("tile.dot", (a, b, acc), wide, shape, properties), result)


def matmul(x: Any, y: Any) -> tensor:
    """`x @ y`. As in NumPy, a vector is a row on the left and a column on the right."""
    a, b = expect_block(x, "each operand of @"), expect_block(y, "each operand of @")
    left = reshape(a, 1, *a.shape) if len(a.shape) == 1 else a
    right = reshape(b, *b.shape, 1) if len(b.shape) == 1 else b
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    return reshape(dot(left, right), (*a.shape[:-1], *columns))


def _result_types(a: dtypes.dtype, b: dtypes.dtype, wanted: dtypes.dtype) -> tuple[Any, Any]:
    """The type of the accumulator, and the type of the result."""
    if a is not b and not (a.is_fp8() and b.is_fp8()):
        raise CompilationError(f"dot needs operands of one dtype, found {a} and {b}; cast one")
    if a is int8:
        return int32, int32
    if not a.is_floating():
        raise CompilationError(f"dot needs floats or int8, found {a}")
    if wanted is bfloat16:
        raise CompilationError("dot cannot give bfloat16; cast its float32 result")
    if a is float64:
        return float64, float64
    return float32, float16 if wanted is float16 and a not in (float32, bfloat16) else float32


def _imprecise_terms(limit: Any) -> str:
    terms = _DEFAULT_IMPRECISE_TERMS
    if limit is not None:
        terms = expect_int(limit, "max_num_imprecise_acc")
    if terms < 0:
        raise CompilationError(f"max_num_imprecise_acc must not be negative, found {terms}")
    return f"impreciseTerms = {terms} : i32" if terms < _UNLIMITED_TERMS else ""


def accumulator(acc: Any, shape: Shape, wide: dtypes.dtype, result: dtypes.dtype) -> tensor:
    if acc is None:
        return constant(0, wide, shape)
    if not isinstance(acc, tensor) or acc.shape != shape or acc.dtype is not result:
        raise CompilationError(
            f"the accumulator must be a block of type {result}{list(shape)}, found {describe(acc)}"
        )
    return cast(acc, wide)


def product_shape(a: Shape, b: Shape) -> Shape:
    if len(a) < 2 or len(b) != len(a) or a[:-2] != b[:-2] or a[-1] != b[-2]:
        raise CompilationError(
            f"dot needs the shapes [..., M, K] and [..., K, N], found {list(a)} and {list(b)}"
        )
    return (*a[:-1], b[-1])
