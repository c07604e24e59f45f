"""Matrix products."""

from __future__ import annotations

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.language import dtypes, operators
from tilewright.language.conversion import bits_of, cast
from tilewright.language.dtypes import bfloat16, float16, float32, float64, int8, int32
from tilewright.language.operators import where
from tilewright.language.padding import fill_padding, with_padding
from tilewright.language.shapes import reshape
from tilewright.language.values import (
    constant,
    describe,
    emit,
    expect_block,
    expect_choice,
    expect_dtype,
    expect_int,
    retyped,
    tensor,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PRECISIONS = {name: name for name in ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6")}
_TF32 = "precision = #tile.precision<tf32>"
_TF32_DROPPED_BITS = 13
# As in cuBLAS by default. A sum of this many positive products comes out about 0.1% too small.
_DEFAULT_IMPRECISE_TERMS = 128
# The narrow sum has 14 bits, so whoever allows it this many terms has no limit in mind.
_UNLIMITED_TERMS = 1 << 14
_LARGEST_SAFE_TO_ROUND = 3.38e38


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
    rank = len(a.shape)
    if (
        rank < 2
        or len(b.shape) != rank
        or a.shape[:-2] != b.shape[:-2]
        or a.shape[-1] != b.shape[-2]
    ):
        raise CompilationError(
            "dot needs the shapes [..., M, K] and [..., K, N], "
            f"found {list(a.shape)} and {list(b.shape)}"
        )
    shape = (*a.shape[:-1], b.shape[-1])
    wanted = expect_dtype(out_dtype or getattr(acc, "dtype", float32))
    wide, result = _result_types(a.dtype, b.dtype, wanted)
    if acc is None:
        acc = constant(0, wide, shape)
    elif not isinstance(acc, tensor) or acc.shape != shape or acc.dtype is not result:
        raise CompilationError(
            f"the accumulator must be a block of type {result}{list(shape)}, found {describe(acc)}"
        )
    if input_precision is not None and allow_tf32 is not None:
        raise CompilationError("give dot input_precision or allow_tf32, not both")
    default = "tf32" if allow_tf32 is None or allow_tf32 else "ieee"
    precision = input_precision or ir.builder().options.dot_precision or default
    precision = precision.lower() if isinstance(precision, str) else precision
    precision = expect_choice(precision, _PRECISIONS, "input_precision")

    a, b, acc = fill_padding(a, 0, [rank - 1]), fill_padding(b, 0, [rank - 2]), cast(acc, wide)
    if a.dtype is float32 and precision not in ("tf32", "ieee"):
        return cast(acc + _product_in_parts(a, b, precision), result)
    properties = _TF32 if precision == "tf32" and a.dtype is float32 else ""
    if a.dtype.is_fp8():
        properties = _imprecise_terms(max_num_imprecise_acc)
    return cast(_product(a, b, acc, properties), result)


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


def _product(a: tensor, b: tensor, acc: tensor, properties: str) -> tensor:
    if len(a.shape) > 3:
        operands = [with_padding(each) for each in (a, b, acc)]
        a, b, flat = (reshape(each, -1, *each.shape[-2:]) for each in operands)
        product = _product(a, b, flat, properties)
        return retyped(reshape(product, operands[2].shape), shape=acc.shape)
    sizes = {"k": b.shape[-2], "columns": b.shape[-1]}
    real = [f"tile.real_{name} = {size}" for name, size in sizes.items() if size & (size - 1)]
    return emit("tile.dot", (a, b, acc), acc.dtype, acc.shape, properties, ", ".join(real))


def _parts(x: tensor, precision: str) -> list[tensor]:
    """Narrow values whose sum is close to `x`, the largest first."""
    if precision == "tf32x3":
        half_step = 1 << _TF32_DROPPED_BITS - 1
        rounded = cast((bits_of(x) + half_step) & -2 * half_step, float32, bitcast=True)
        high = where(operators.abs(x) < _LARGEST_SAFE_TO_ROUND, rounded, x)
        return [high, x - high]
    parts = [cast(x, bfloat16)]
    for _ in range(1 if precision == "bf16x3" else 2):
        x = x - cast(parts[-1], float32)
        parts.append(cast(x, bfloat16))
    return parts


def _product_in_parts(a: tensor, b: tensor, precision: str) -> tensor:
    left, right = _parts(a, precision), _parts(b, precision)
    properties = _TF32 if precision == "tf32x3" else ""
    total = constant(0, float32, (*a.shape[:-1], b.shape[-1]))
    for smallness in range(len(left) - 1, 0, -1):
        for at in range(smallness + 1):
            total = _product(left[at], right[smallness - at], total, properties)
    # The small parts of an infinity are NaN, and must not spoil an infinite result.
    return _product(left[0], right[0], where(total == total, total, 0.0), properties)
