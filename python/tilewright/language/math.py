"""Mathematical functions, element by element.

Floats narrower than 32 bits are computed in float32 and rounded back. Integers become float32.
"""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.language.conversion import cast, promote, promote_to_fit
from tilewright.language.dtypes import float32, float64
from tilewright.language.operators import abs, integer_power, true_divide
from tilewright.language.values import describe, emit, tensor, to_tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = [
    "abs", "acos", "asin", "atan", "atan2", "ceil", "cos", "cosh", "div_rn", "erf", "exp", "exp2",
    "expm1", "fdiv", "floor", "fma", "isfinite", "isinf", "isnan", "log", "log10", "log1p", "log2",
    "pow", "rint", "rsqrt", "sin", "sinh", "sqrt", "sqrt_rn", "tan", "tanh", "trunc", "umulhi",
]  # fmt: skip


def _floats(value: Any) -> tensor:
    x = to_tensor(value)
    if x.dtype.is_ptr():
        raise CompilationError(f"expected a number, found {describe(x)}")
    return x if x.dtype.is_floating() else cast(x, float32)


def _compute(name: str, *operands: Any, double: str = "") -> tensor:
    """Applies an operation of the `math` dialect, or the libdevice function of that name."""
    first, *others = map(_floats, operands if len(operands) == 1 else promote(*operands))
    wide = float64 if first.dtype is float64 else float32
    arguments = [cast(each, wide) for each in (first, *others)]
    if name.startswith("math."):
        return cast(emit(name, arguments, wide, first.shape), first.dtype)
    symbol = name if wide is float32 else double or name[: -len("f")]
    result = emit("tile.libdevice", arguments, wide, first.shape, f'symbol = "__nv_{symbol}"')
    return cast(result, first.dtype)


def exp(x: Any) -> tensor:
    """e to the power `x`. In float32 it is a fast approximation."""
    return _compute("math.exp", x)


def exp2(x: Any) -> tensor:
    """2 to the power `x`. In float32 it is a fast approximation."""
    return _compute("math.exp2", x)


def expm1(x: Any) -> tensor:
    """`exp(x) - 1`, accurate near zero."""
    return _compute("expm1f", x)


def log(x: Any) -> tensor:
    """The natural logarithm."""
    return _compute("math.log", x)


def log2(x: Any) -> tensor:
    """The logarithm to base 2."""
    return _compute("math.log2", x)


def log10(x: Any) -> tensor:
    """The logarithm to base 10."""
    return _compute("log10f", x)


def log1p(x: Any) -> tensor:
    """`log(1 + x)`, accurate near zero."""
    return _compute("log1pf", x)


def sin(x: Any) -> tensor:
    """The sine of `x` radians."""
    return _compute("math.sin", x)


def cos(x: Any) -> tensor:
    """The cosine of `x` radians."""
    return _compute("math.cos", x)


def tan(x: Any) -> tensor:
    """The tangent of `x` radians."""
    return _compute("tanf", x)


def asin(x: Any) -> tensor:
    """The inverse sine, in radians."""
    return _compute("asinf", x)


def acos(x: Any) -> tensor:
    """The inverse cosine, in radians."""
    return _compute("acosf", x)


def atan(x: Any) -> tensor:
    """The inverse tangent, in radians."""
    return _compute("atanf", x)


def atan2(y: Any, x: Any) -> tensor:
    """The angle of the point (`x`, `y`), in radians."""
    return _compute("atan2f", y, x)


def sinh(x: Any) -> tensor:
    """The hyperbolic sine."""
    return _compute("sinhf", x)


def cosh(x: Any) -> tensor:
    """The hyperbolic cosine."""
    return _compute("coshf", x)


def tanh(x: Any) -> tensor:
    """The hyperbolic tangent."""
    return _compute("tanhf", x)


def erf(x: Any) -> tensor:
    """The error function."""
    return _compute("math.erf", x)


def sqrt(x: Any) -> tensor:
    """The square root. In float32 it is a fast approximation."""
    return _compute("math.sqrt", x)


def sqrt_rn(x: Any) -> tensor:
    """The square root, correctly rounded."""
    return _compute("fsqrt_rn", x, double="dsqrt_rn")


def rsqrt(x: Any) -> tensor:
    """`1 / sqrt(x)`. In float32 it is a fast approximation."""
    return _compute("math.rsqrt", x)


def floor(x: Any) -> tensor:
    """The largest whole number that is at most `x`, as a float."""
    return _compute("math.floor", x)


def ceil(x: Any) -> tensor:
    """The smallest whole number that is at least `x`, as a float."""
    return _compute("math.ceil", x)


def trunc(x: Any) -> tensor:
    """`x` without its fraction, as a float."""
    return _compute("truncf", x)


def rint(x: Any) -> tensor:
    """The nearest whole number, the even one on a tie, as a float."""
    return _compute("rintf", x)


def isnan(x: Any) -> tensor:
    """Whether `x` is a NaN."""
    x = _floats(x)
    return x != x


def isinf(x: Any) -> tensor:
    """Whether `x` is an infinity of either sign."""
    return abs(_floats(x)) == float("inf")


def isfinite(x: Any) -> tensor:
    """Whether `x` is neither a NaN nor an infinity."""
    return abs(_floats(x)) < float("inf")


def fdiv(x: Any, y: Any, ieee_rounding: bool = False, approx: bool = False) -> tensor:
    """`x / y`, or `div_rn` with `ieee_rounding`. Narrow floats become float32.

    `approx` is for float32, and is faster still, but gives zero for a divisor above 2^126.
    """
    if ieee_rounding and approx:
        raise CompilationError("give fdiv ieee_rounding or approx, not both")
    x, y = map(_floats, promote(x, y, dividing=True))
    if not approx:
        return div_rn(x, y) if ieee_rounding else true_divide(x, y)
    if x.dtype is not float32:
        raise CompilationError(f"fdiv with approx=True needs float32, found {x.dtype}")
    return _compute("fast_fdividef", x, y)


def div_rn(x: Any, y: Any) -> tensor:
    """`x / y`, correctly rounded."""
    return _compute("fdiv_rn", x, y, double="ddiv_rn")


def pow(x: Any, y: Any) -> tensor:
    """`x ** y`. Two integers give an integer, which wraps; a negative power of one truncates."""
    if isinstance(y, int) and y >= 0:
        base = to_tensor(x)
        narrow = base.dtype.is_floating() and base.dtype.primitive_bitwidth < 32
        return cast(integer_power(cast(base, float32) if narrow else base, y), base.dtype)
    base, exponent = promote(x, y)
    if base.dtype.is_int():
        return integer_power(base, exponent)
    return _compute("powf", base, exponent)


def fma(x: Any, y: Any, z: Any) -> tensor:
    """`x * y + z`, rounded once."""
    x, y, z = promote_to_fit(x, y, z)
    if x.dtype.is_int():
        return x * y + z
    wide = float32 if x.dtype.is_fp8() else x.dtype
    return cast(emit("math.fma", [cast(each, wide) for each in (x, y, z)], wide, x.shape), x.dtype)


def umulhi(x: Any, y: Any) -> tensor:
    """The upper half of the unsigned product of two integers of 32 or 64 bits."""
    x, y = promote_to_fit(x, y)
    if not x.dtype.is_int() or x.dtype.primitive_bitwidth < 32:
        raise CompilationError(f"umulhi needs integers of 32 or 64 bits, found {describe(x)}")
    return emit("tile.mul_high", (x, y), x.dtype, x.shape)
